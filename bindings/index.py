"""Downloads wheels from the package index that pip or uv is set to use. It needs neither of them."""

from __future__ import annotations

import configparser
import hashlib
import logging
import os
import re
import sys
import tempfile
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import platformdirs

from .errors import UnavailableError
from .files import announce

_SECONDS = 60  # of silence
_UV_NAMES = {
    "index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL",),
    "find-links": ("UV_FIND_LINKS",),
}


def fetch_wheel(release: str, tag: str, sha256: str | None) -> bytes:
    """The wheel of `name==version` with `tag` in its name. `sha256` may be cut, or the index's."""
    import ssl

    import unearth
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import PyPIClient

    # An index that can't be reached is only logged.
    complaints, log = BufferingHandler(capacity=1000), logging.getLogger("unearth")
    complaints.setLevel(logging.WARNING)
    log.addHandler(complaints)
    try:
        trust = ssl.create_default_context(cafile=cert) if (cert := _setting("cert")) else True
        client: Any = PyPIClient(
            verify=trust, trusted_hosts=_setting("trusted-host").split(), timeout=_SECONDS
        )
        with client:
            finder = unearth.PackageFinder(client, ignore_compatibility=True)
            _choose_sources(finder)
            indexes = [source["url"] for source in finder.sources if source["type"] == "index"]
            client.auth = MultiDomainBasicAuth(prompting=False, index_urls=indexes)
            links = [package.link for package in finder.find_matches(release, allow_yanked=True)]
            if (link := next((it for it in links if it.is_wheel and tag in it.filename), None)) is None:
                why = [
                    record.getMessage() for record in complaints.buffer if "file:" not in record.getMessage()
                ]
                raise UnavailableError(why[0] if why else f"the package index has no such wheel for {tag}")
            if not (expected := sha256 or "".join((link.hash_option or {}).get("sha256", ())[:1])):
                raise UnavailableError(f"the index gives no SHA-256 for {link.filename}: name it with lib=")
            announce(f"downloading {link.filename} from {link.parsed.hostname or 'a folder'}")
            with tempfile.TemporaryDirectory() as folder:
                data = finder.download_and_unpack(link, folder, folder).read_bytes()
    except Exception as error:  # those of the HTTP client have no common base that unearth promises
        words = re.sub(r"//[^/\s]*@", "//", " ".join(str(error).split()))  # without an index's password
        raise UnavailableError(f"can't download {release}: {words}") from None
    finally:
        log.removeHandler(complaints)
    if not hashlib.sha256(data).hexdigest().startswith(expected):
        raise UnavailableError(f"{link.filename} doesn't have the expected SHA-256, so it is not used")
    return data


def _choose_sources(finder: Any) -> None:
    """It starts with the usual index."""
    offline, index = _setting("no-index").lower() in ("1", "true", "yes", "on"), _setting("index-url")
    if offline or index:
        finder.sources.clear()
    for url in [] if offline else [*index.split(), *_setting("extra-index-url").split()]:
        finder.add_index_url(url)
    for place in _setting("find-links").split():
        if "://" in place or os.path.exists(place):
            finder.add_find_links(place)


def _setting(name: str) -> str:
    """From pip's variable, then uv's, then pip's files."""
    variables = f"PIP_{name.upper().replace('-', '_')}", *_UV_NAMES.get(name, ())
    folders = [platformdirs.site_config_dir("pip", False), "/etc", os.path.expanduser("~/.pip")]
    folders += platformdirs.user_config_dir("pip", False, roaming=True), sys.prefix
    files = configparser.RawConfigParser(strict=False)
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files.read([*(Path(folder, file) for folder in folders for file in ("pip.conf", "pip.ini")), named])
    configured = (files.get(section, name, fallback="") for section in ("download", "install", "global"))
    return next(filter(None, (*map(os.environ.get, variables), *configured)), "")
