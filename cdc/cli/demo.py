import click


@click.command("demo")
@click.option("--keep", is_flag=True, help="Leave the servers and the daemon up until Ctrl-C.")
def command(keep: bool) -> None:
    """Play a day of the shop on real, throwaway servers.

    Starts MySQL, RabbitMQ, Redis and OpenSearch on loopback, shows and checks each effect, and stops
    them. It needs the `sandbox` extra, and touches no server of yours.
    """
    from cdc.demo.scenes import play

    play(keep)
