class Error(RuntimeError):
    """A model or a request was refused, or failed. `code` says why, as in "INVALID_ARGUMENT"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
