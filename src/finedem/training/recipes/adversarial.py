"""The recipes of paper 1's GANs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from finedem.models.cedgan import ConditionalDiscriminator
from finedem.models.sugan import PatchDiscriminator
from finedem.models.window_model import SparseWindowModel
from finedem.training.dataset import PatchSampler
from finedem.training.optimizers import ScheduledOptimizer, compute_constant_factor, create_adam
from finedem.training.recipe import Batch
from finedem.training.recipes.published_settings import PublishedSettings
from finedem.training.recipes.supervised import ADAM_BETA2, PIXEL_LOSSES, SupervisedRecipe

DISCRIMINATOR_BETA1 = 0.5


class UNetGanRecipe(SupervisedRecipe):
    """GSUGAN, GIUGAN and VSUGAN: L1 on the raw output, and a hinge loss on the composite."""

    model: SparseWindowModel
    discriminator_class: type[nn.Module] = PatchDiscriminator

    def __init__(self, model: SparseWindowModel, sampler: PatchSampler, settings: PublishedSettings) -> None:
        super().__init__(model, sampler, settings)
        if settings.adversarial_weight:
            self.discriminator = self.discriminator_class(settings.discriminator_width).to(sampler.device)
            betas = (DISCRIMINATOR_BETA1, ADAM_BETA2)
            self.optimizers["discriminator"] = ScheduledOptimizer(
                create_adam(self.discriminator.parameters(), settings.discriminator_rate, betas),
                schedule=compute_constant_factor,
                max_gradient_norm=None,
            )

    @staticmethod
    def compute_discriminator_loss(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
        return (1 - real_scores).relu().mean() + (1 + fake_scores).relu().mean()

    @staticmethod
    def compute_adversarial_loss(fake_scores: Tensor) -> Tensor:
        return -fake_scores.mean()

    def build_fake(self, raw: Tensor, network_input: Tensor) -> Tensor:
        return self.model.paste_samples(raw, network_input)

    def select_condition(self, network_input: Tensor) -> Tensor:
        return network_input[:, 1:]

    def score_images(self, network_input: Tensor, *images: Tensor) -> list[Tensor]:
        condition = self.select_condition(network_input)
        inputs = [torch.cat([self.model.pad_image(image) * self.model.input_gain, condition], 1) for image in images]
        with parametrize.cached():
            for module in self.discriminator.modules():  # Cache the spectrally normalized weights in float32.
                getattr(module, "weight", None)
            with self.enable_autocast():
                return [self.discriminator(x.contiguous(memory_format=torch.channels_last)).float() for x in inputs]

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        network_input, target = batch[0], batch[1].clamp(-1, 1)  # The range of tanh.
        with self.enable_autocast():
            raw = self.model.generate_raw(network_input.contiguous(memory_format=torch.channels_last))
        losses = {"l1": (raw.detach() - target).abs().mean()}
        loss = self.settings.pixel_weight * PIXEL_LOSSES[self.settings.loss](raw - target)
        if weight := self.settings.adversarial_weight:
            fake = self.build_fake(raw, network_input)
            scores = self.score_images(network_input, target, fake.detach())
            discriminator_loss = self.compute_discriminator_loss(*scores)
            self.optimizers["discriminator"].minimize(discriminator_loss)
            adversarial_loss = self.compute_adversarial_loss(*self.score_images(network_input, fake))
            losses |= {"discriminator": discriminator_loss.detach(), "adversarial": adversarial_loss.detach()}
            loss = loss + weight * adversarial_loss
        self.optimizers["generator"].minimize(loss)
        return losses


class CedganRecipe(UNetGanRecipe):
    """Binary cross-entropy on the raw output, with the samples as the condition."""

    discriminator_class = ConditionalDiscriminator

    @staticmethod
    def compute_discriminator_loss(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
        return F.softplus(-real_scores).mean() + F.softplus(fake_scores).mean()

    @staticmethod
    def compute_adversarial_loss(fake_scores: Tensor) -> Tensor:
        return F.softplus(-fake_scores).mean()

    def build_fake(self, raw: Tensor, network_input: Tensor) -> Tensor:
        return raw

    def select_condition(self, network_input: Tensor) -> Tensor:
        return network_input[:, :1]
