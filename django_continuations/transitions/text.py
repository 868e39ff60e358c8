"""Free text in a form that every database takes."""


def storable(text: str, limit: int = 10_000) -> str:
    """Escape NUL and lone surrogates, and cut the middle out of text that is too long."""
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
