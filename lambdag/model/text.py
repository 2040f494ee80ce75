"""Makes other people's text safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, so that none reaches a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__
