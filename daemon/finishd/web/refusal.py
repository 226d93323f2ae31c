"""Why a request gets no answer. The page and the API say the same."""

from http import HTTPStatus

import msgspec


class Problem(msgspec.Struct, frozen=True):
    """`code` is stable, and `message` names the place and the remedy."""

    code: str
    message: str


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.problem = Problem(code or HTTPStatus(status).name.lower(), message)
