"""Faults of a request. Each carries its HTTP status."""

from yoloserve.plugins.errors import Error


class RequestError(Error, ValueError):
    status = 400


class Unauthorized(RequestError):
    status = 401


class Forbidden(RequestError):
    status = 403


class NotFound(RequestError):
    status = 404


class TooSlow(RequestError):
    status = 408


class TooLarge(RequestError):
    status = 413


class Unsupported(RequestError):
    status = 415


class BadOption(RequestError):
    status = 422


class Busy(RequestError):
    status = 429


class Full(Busy):
    """The cause is the load, and not this request's size, so the proxy is to hold others back."""


class Unavailable(RequestError):
    """It cannot be had just now."""

    status = 503
