"""Where keys may go. A run folder may be someone else's, so its word is not enough to send one anywhere."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_config_path

from reactune.config.schema import ApiConfig, Config
from reactune.core.errors import InputError
from reactune.core.files import numbered_lines
from reactune.core.secrets import OPENAI_KEY, api_key

CONFIG_VARIABLE = "REACTUNE_CONFIG"
_ANTHROPIC_KEY = "ANTHROPIC_API_KEY"
_APP_KEY = "app-key"  # no variable can have this name
_trusted_now: set[str] = set()  # for a process with no home to write in
_OWN_HOSTS = {OPENAI_KEY: "api.openai.com", _ANTHROPIC_KEY: "api.anthropic.com"}


def grant(settings: ApiConfig, is_own: Callable[[str], bool]) -> None:
    """`is_own` says whether the user gave a setting in this command, by a flag or in a config of their own."""
    usual = type(settings).model_fields["key_variable"].default
    named = [settings.key_variable] if is_own("key_variable") else []
    named += settings.headers.values() if is_own("headers") else []
    own_urls = [url for url in settings.urls if is_own("base_url" if url == settings.base_url else "more_urls")]
    pairs = [(name, url) for name in named for url in own_urls or settings.urls[:1]]
    pairs += [(usual, url) for url in own_urls]
    settings._granted = frozenset((name, _origin(url)) for name, url in pairs if name)


def save_grants(config: Config) -> None:
    """So that a run's later stages need not be told again."""
    _save({pair for _, section in config if isinstance(section, ApiConfig) for pair in section._granted})


def _save(given: set[tuple[str, str]]) -> None:
    if new := sorted(given - _saved_grants()):
        with suppress(OSError):  # without a home to write in, each command has to say it
            _grants_file().parent.mkdir(parents=True, exist_ok=True)
            with _grants_file().open("a", encoding="utf-8") as file:
                file.writelines(f"{variable} {origin}\n" for variable, origin in new)


def trust_provider(url: str) -> None:
    """The user has named it as where their app's requests go, with the app's own key."""
    _trusted_now.add(_origin(url))
    _save({(_APP_KEY, _origin(url))})


def check_provider(url: str) -> None:
    if _origin(url) not in _trusted_now and (_APP_KEY, _origin(url)) not in _saved_grants():
        raise InputError(f"This run would send your app's key to {url}. If you trust that server, add --base-url {url}")


def request_headers(settings: ApiConfig, url: str) -> dict[str, str]:
    """Without the variables that may not go there."""
    headers = {name: value for name, variable in settings.headers.items() if (value := _value(settings, variable, url))}
    key = _value(settings, _key_variable(settings), url)
    # Some servers that check no key still want the header.
    usual = {"Authorization": f"Bearer {key or 'none'}"} if key or not headers else {}
    if settings.api == "messages":  # other servers of this API want the usual header
        usual = {} if _is_its_own_host(_ANTHROPIC_KEY, url) else usual
        usual |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    return usual | headers


def _key_variable(settings: ApiConfig) -> str:
    return settings.key_variable or (_ANTHROPIC_KEY if settings.api == "messages" else OPENAI_KEY)


def why_refused(settings: ApiConfig, role: str, url: str) -> str:
    """What to tell a user whose request was not authorised."""
    variable = _key_variable(settings)
    again = f" --set {role}.{'base_url=' + url if url == settings.base_url else 'more_urls=[...]'}"
    if held := [name for name, one in settings.headers.items() if not _may_send(settings, one, url)]:
        flags = " ".join(f"--set {role}.headers.{name}={settings.headers[name]}" for name in held)
        return f"You have not said that its headers may go there. If you trust that server, add {flags}{again}"
    if settings.headers and not settings.key_variable:
        return f"Check the variables in {role}.headers."
    if not _may_send(settings, variable, url):
        how = f"--set {role}.key_variable={variable}{again * (url != settings.base_url)}"
        return f"No key was sent. If you trust that server with the one in {variable}, add {how}"
    return f"It refused the key in {variable}." if api_key(variable) else f"No key was sent, as {variable} is not set."


def _value(settings: ApiConfig, variable: str, url: str) -> str:
    value = api_key(variable) if _may_send(settings, variable, url) else ""
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{variable} holds a character that no key has")
    return value


def _may_send(settings: ApiConfig, variable: str, url: str) -> bool:
    return _is_its_own_host(variable, url) or (variable, _origin(url)) in settings._granted | _saved_grants()


def _is_its_own_host(variable: str, url: str) -> bool:
    parts, host = urlsplit(url), _OWN_HOSTS.get(variable)
    return bool(host) and parts.scheme == "https" and f".{parts.hostname}".endswith(f".{host}")


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.lower()}"


def _grants_file() -> Path:
    return Path(os.environ.get(CONFIG_VARIABLE) or user_config_path("reactune")) / "allowed-keys.txt"


def _saved_grants() -> set[tuple[str, str]]:
    lines = [line.split() for _, line in numbered_lines(_grants_file())] if _grants_file().exists() else []
    return {(words[0], words[-1]) for words in lines}
