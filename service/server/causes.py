from yoloserve.plugins.errors import Error


def cause_of(error: BaseException) -> str:
    """One line for a reply or the log. Our own errors and the system's speak for themselves."""
    text = str(error) if isinstance(error, Error | OSError) else f"{type(error).__name__}: {error}"
    return " ".join(text.encode(errors="backslashreplace").decode().split())[:1000]
