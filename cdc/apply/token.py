"""The token that guards the routes of the HTTP port that act."""

import hmac

import falcon

from cdc.config.settings import HttpSettings


def has_token(request: falcon.Request, settings: HttpSettings) -> bool:
    """Whether it carries `Authorization: Bearer` with the configured token."""
    scheme, _, given = (request.auth or "").partition(" ")
    if not settings.token or scheme.lower() != "bearer":
        return False
    # WSGI hands a header's bytes over as Latin-1.
    return hmac.compare_digest(given.strip().encode("latin-1"), settings.token.get_secret_value().encode())
