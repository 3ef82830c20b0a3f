from yoloserve.plugins.errors import Error


def cause_of(error: BaseException) -> str:
    """One line for a reply or the log. Our own errors and the system's speak for themselves."""
    text = str(error) if isinstance(error, Error | OSError) else f"{type(error).__name__}: {error}"
    return " ".join(encodable(text).split())[:1000]


def encodable(text: str) -> str:
    """A file's name may have bytes that are not UTF-8, which no reply or metric can hold."""
    return text.encode(errors="backslashreplace").decode()
