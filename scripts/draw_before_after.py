"""Draws the README's hillshades from the demo's DEM.

Usage: python scripts/draw_before_after.py
"""

from pathlib import Path

from PIL import Image

from finedem.operations.demo import evaluate_sample, save_demo_image

IMAGE_PATH = Path(__file__).parent.parent / "docs" / "images" / "before-after.png"

if __name__ == "__main__":
    IMAGE_PATH.parent.mkdir(parents=True, exist_ok=True)
    save_demo_image(evaluate_sample(), IMAGE_PATH)
    Image.open(IMAGE_PATH).convert("L").save(IMAGE_PATH, optimize=True)  # One channel halves the file.
