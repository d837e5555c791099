"""Finds NATS as the `nats` and `sandstate` commands do: arguments, then the environment, then the context."""

import json
import os
import ssl
from pathlib import Path
from typing import Any

from .errors import Invalid

_LOGINS = ("user_credentials", "nkeys_seed", "nkeys_seed_str", "user", "token", "user_jwt_cb")


def connection_options(url: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `nats.connect`."""
    context = _context()
    environment = {name: os.environ.get("NATS_" + name.upper(), "") for name in context}

    def setting(name: str) -> str:
        return environment[name] or context[name]

    servers = (url or setting("url")).replace(",", " ").split() or ["127.0.0.1:4222"]
    options: dict[str, Any] = {"servers": [s if "://" in s else "nats://" + s for s in servers]}
    if not any(name in given for name in _LOGINS):
        options |= _login(environment) or _login(context)
    if "tls" not in given and any(setting(name) for name in ("ca", "cert", "key")):
        options["tls"] = _tls(*(os.path.expanduser(setting(name)) for name in ("ca", "cert", "key")))
    if context["tls_first"]:
        options["tls_handshake_first"] = True
    if context["inbox_prefix"]:
        options["inbox_prefix"] = context["inbox_prefix"]
    return options | given


def _login(settings: dict[str, str]) -> dict[str, str]:
    for name, option in (("creds", "user_credentials"), ("nkey", "nkeys_seed")):
        if file := os.path.expanduser(settings[name]):
            if not os.path.isfile(file):
                raise Invalid(f"the NATS {name} file {file!r} does not exist")
            return {option: file}
    if settings["user"] and settings["password"]:
        return {"user": settings["user"], "password": settings["password"]}
    token = settings["token"] or settings["user"]
    return {"token": token} if token else {}


def _tls(ca: str, cert: str, key: str) -> ssl.SSLContext:
    try:
        tls = ssl.create_default_context(cafile=ca or None)
        if cert or key:  # one file may hold both
            tls.load_cert_chain(cert or key, key or cert)
    except OSError as error:
        raise Invalid(f"cannot use the TLS files {[file for file in (ca, cert, key) if file]}: {error}") from None
    return tls


def _context() -> dict[str, str]:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "nats"
    name, saved = os.environ.get("NATS_CONTEXT", ""), {}
    try:
        if not name and (folder / "context.txt").exists():
            name = (folder / "context.txt").read_text().strip()
        if name:
            saved = dict(json.loads((folder / "context" / f"{name}.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise Invalid(f"cannot use the NATS context {name!r}: {error}") from None
    known = ("url", "creds", "nkey", "user", "password", "token", "ca", "cert", "key", "tls_first", "inbox_prefix")
    return {setting: saved.get(setting) or "" for setting in known}
