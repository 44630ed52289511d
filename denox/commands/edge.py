from denox.commands import Commands


def register(commands: Commands) -> None:
    pass
