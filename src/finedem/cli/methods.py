"""`finedem methods`."""

from finedem.cli import options
from finedem.cli.console import print_json, print_table


def run_methods(as_json: options.Json = False) -> None:
    """List the upscaling methods."""
    from finedem.methods.registry import describe_methods

    methods = describe_methods()
    if as_json:
        return print_json(methods)
    print_table(
        ("Method", "Scales", "Needs", "Description"),
        [
            (
                method["name"],
                ", ".join(map(str, method["scales"] or ["any"])),
                f"finedem[{method['required_extra']}]" if method["required_extra"] else "",
                method["description"],
            )
            for method in methods
        ],
    )
