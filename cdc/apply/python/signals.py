"""What a Python consumer raises to say what should become of its batch."""


class Retry(Exception):
    """The target is away or busy: try again, for as long as it takes. Literal text is logged."""


class Reject(Exception):
    """An item can never succeed: park it as a dead letter, with this text as the reason."""
