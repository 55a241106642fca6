"""`tfdialog run`"""

from pathlib import Path

import click

from tfdialog.cli.shared import PATH, pairs_option, print_table
from tfdialog.recipes.runner import run_recipe


@click.command()
@click.argument("recipe", metavar="RECIPE.toml", type=PATH)
@click.option("--out", required=True, metavar="DIR", type=PATH, help="Gets a folder for each step.")
@pairs_option("--set", "changes", "[STEP.]KEY=VALUE", "Change a setting or source, in one step or in all.")
@click.option("--only", multiple=True, metavar="STEP", help="Run just this step and those that it uses.")
def command(recipe: Path, out: Path, changes: dict[str, str], only: tuple[str, ...]) -> None:
    """Run a recipe's steps in order, and print the table of their results.

    Run again, the command resumes where it was stopped and skips what has not changed.
    """
    print_table(run_recipe(recipe, out, changes, only))
    click.echo(f"Summary: {out / 'summary.html'}")
