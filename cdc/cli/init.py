import shlex
from pathlib import Path

import click

from cdc import starter
from cdc.errors import UsageError


@click.command("init")
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--from", "mysql_url", metavar="MYSQL_URL", help="Write views of this server's tables.")
@click.option("--table", "tables", metavar="DB.TABLE", multiple=True, help="One of them. Can be repeated.")
@click.option(
    "--redis", "redis_url", metavar="URL", help="Keep each row in this Redis. Default: the local one."
)
@click.option("--elasticsearch", "search_url", metavar="URL", help="Keep an index of each table there.")
@click.option(
    "--recipe",
    "recipes",
    metavar="NAME",
    multiple=True,
    help=f"Add a recipe to listeners/: {', '.join(starter.recipe_names())}. Can be repeated.",
)
def command(
    folder: Path,
    mysql_url: str | None,
    tables: tuple[str, ...],
    redis_url: str | None,
    search_url: str | None,
    recipes: tuple[str, ...],
) -> None:
    """Write cdc.toml and listeners/, for your own tables or the example shop.

    Overwrites nothing. Where there is a cdc.toml already, --recipe adds only the recipe.

    \b
    Examples:
      cdc init --from mysql://cdc:secret@127.0.0.1 --table rental.film --redis redis://127.0.0.1
      cdc init shop
    """
    is_new = not (folder / "cdc.toml").exists()
    if mysql_url or tables or redis_url or search_url:
        if not (mysql_url and tables):
            hint = "For example: cdc init --from mysql://cdc:secret@127.0.0.1 --table rental.film"
            raise UsageError("A project for your own tables needs both --from and --table.", hint)
        from cdc.ops.scaffold import project_files

        files = {
            place: text.encode()
            for place, text in project_files(mysql_url, tables, redis_url, search_url).items()
        }
    else:
        # Adding a recipe must not bring back shop files that the user has deleted.
        files = starter.shop_files() if is_new or not recipes else {}
    for name in recipes:
        files |= starter.recipe_files(name)
    for place, content in files.items():
        target = folder / place
        written = starter.write_if_absent(
            target, content, is_secret=bool(mysql_url) and place.name == "cdc.toml"
        )
        click.echo(f"wrote {target}" if written else f"kept  {target} (already there)")
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    if mysql_url:
        click.echo(f"\nEdit the queries as you like, then: {enter}cdc check && cdc run")
    elif is_new:
        click.echo(f"\nPut your servers' addresses in {folder / 'cdc.toml'}, then: {enter}cdc check")
