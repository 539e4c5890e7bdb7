"""The plugin registry: five entry-point groups, loaded on first use."""

import dis
import hashlib
import inspect
import site
import sys
import sysconfig
import uuid
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib
import pandas as pd

from ._messages import check_choice, suggest

PACKAGE = "mne_dnnencoder"
GROUPS = ("features", "noises", "architectures", "datasets", "decoders")
_DEFINITIONS = (FunctionType, ModuleType, type)

_registered: dict[str, dict[str, Any]] = {group: {} for group in GROUPS}


@cache
def _entry_points(group: str) -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group=f"mne_dnnencoder.{group}"))


def _provider(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def plugin_names(group: str) -> list[str]:
    """Name a group's plugins without importing any."""
    return sorted({entry.name for entry in _entry_points(group)} | {*_registered[group]})


def get_plugin(group: str, plugin: Any) -> Any:
    """Load a plugin by name; the user's own object passes through."""
    if not isinstance(plugin, str):
        return plugin
    if plugin in _registered[group]:
        return _registered[group][plugin]
    entries = [entry for entry in _entry_points(group) if entry.name == plugin]
    if not entries:
        raise ValueError(
            f"There is no plugin {plugin!r} among the {group}. "
            f"{suggest(plugin, plugin_names(group))}"
        )
    if len(entries) > 1:
        raise RuntimeError(
            f"The name {plugin!r} among the {group} is claimed by "
            f"{' and '.join(map(_provider, entries))}. Uninstall one of them."
        )
    try:
        return entries[0].load()
    except Exception as error:
        raise RuntimeError(
            f"The plugin {plugin!r} among the {group}, from {_provider(entries[0])}, "
            f"failed to load ({error!r}). Update or uninstall that package."
        ) from error


def describe_plugin(group: str, plugin: Any) -> dict[str, str] | None:
    """Give the name and provider under which a file refers to a plugin, if it has any."""
    for name, candidate in _registered[group].items():
        if candidate is plugin or (isinstance(plugin, str) and name == plugin):
            return {"group": group, "name": name, "provider": "register_plugin"}
    for entry in _entry_points(group):
        if isinstance(plugin, str):
            found = entry.name == plugin
        else:
            module = sys.modules.get(entry.module)
            found = getattr(module, entry.attr or "", None) is plugin
        if found:
            return {"group": group, "name": entry.name, "provider": _provider(entry)}
    return None


def plugin_key(plugin: Any) -> str:
    """Identify a plugin by its content, for caches.

    The key follows the plugin's attributes, its code, the variables that this code reads, and
    the user's modules that it imports. A library counts by its version. Content that cannot be
    inspected gives a new key each time.
    """
    inner = plugin.func if isinstance(plugin, partial) else plugin
    describer = _ContentDescriber(getattr(inner, "__module__", None))
    return hashlib.sha256(repr(describer.describe(plugin)).encode()).hexdigest()


class _ContentDescriber:
    """Describes values in nested lists of strings, including the code of the user's modules."""

    def __init__(self, home_module: str | None) -> None:
        self.home_module = home_module
        self.ancestors: list[Any] = []
        self.visited: dict[int, tuple[int, Any]] = {}  # the index of each definition, by its id

    def describe(self, value: Any) -> Any:
        """Return a description whose repr changes with the behaviour of ``value``."""
        if value is None or isinstance(value, str | bytes | int | float):
            return repr(value)
        if any(value is ancestor for ancestor in self.ancestors):
            return "cycle"
        self.ancestors.append(value)
        parts = self._list_parts(value)
        description = parts if isinstance(parts, str) else [*map(self.describe, parts)]
        self.ancestors.pop()
        return description

    def _is_inspected(self, module_name: str | None) -> bool:
        return module_name is not None and (
            module_name in (self.home_module, "__main__") or _is_user_module(module_name)
        )

    def _list_parts(self, value: Any) -> Iterable[Any]:
        """Return the values that define ``value``, or a string that identifies it."""
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, dict):
            return value.items()
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, _DEFINITIONS):
            return self._list_definition_parts(value)
        if callable(value) and hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        if self._is_inspected(type(value).__module__) or inspect.isfunction(type(value).__call__):
            return [type(value), object.__getstate__(value)]
        try:
            return str(joblib.hash(value))
        except Exception:  # such as an open file or a lock
            return uuid.uuid4().hex

    def _list_definition_parts(self, value: Any) -> Iterable[Any]:
        if id(value) in self.visited:
            return f"definition {self.visited[id(value)][0]}"
        self.visited[id(value)] = len(self.visited), value
        if inspect.ismodule(value):
            if not _is_user_module(value.__name__):
                return [value.__name__, _get_version(value.__name__)]
            # These cover getattr. Other variables count where the code names them.
            return [
                (name, member)
                for name, member in sorted(vars(value).items())
                if not name.startswith("__")
                and isinstance(member, (*_DEFINITIONS, str, int, float))
            ]
        name, is_local = [value.__module__, value.__qualname__], "<" in value.__qualname__
        if str(value.__module__).startswith(f"{PACKAGE}.") and not is_local:
            return name
        if is_local or self._is_inspected(value.__module__):
            return name + _list_code_parts(value)
        return [*name, _get_version(str(value.__module__))]


def _get_version(module_name: str) -> str:
    package = sys.modules.get(module_name.partition(".")[0])
    return str(getattr(package, "__dict__", {}).get("__version__"))


@cache
def _list_library_directories() -> list[Path]:
    paths = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(path).resolve() for path in paths]


def _is_user_module(module_name: str) -> bool:
    """Return whether a module belongs to the user or to a plugin package, not to a library."""
    package = module_name.partition(".")[0]
    if package == PACKAGE or package in sys.stdlib_module_names:
        return False
    if any(e.module.partition(".")[0] == package for g in GROUPS for e in _entry_points(g)):
        return True
    module = sys.modules.get(package)
    spec = getattr(module, "__spec__", None) if module else find_spec(package)
    locations = [*(spec.submodule_search_locations or [spec.origin])] if spec else []
    return any(_is_user_path(location) for location in locations if location)


@cache
def _is_user_path(location: str) -> bool:
    path = Path(location).resolve()
    is_installed = any(map(path.is_relative_to, _list_library_directories()))
    return not (is_installed or {"site-packages", "dist-packages"} & set(path.parts))


def _import_user_modules(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """Import those of the user's modules that ``code`` imports when it runs."""
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
        return
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, members = (operand.argval for operand in instructions[index - 2 : index])
            if _is_user_module(namespace.get("__name__", "") if level else instruction.argval):
                with suppress(ImportError):  # the function itself handles or reports that
                    yield __import__(instruction.argval, namespace, None, members, level)


def _list_code_parts(value: Any) -> list[Any]:
    """List all that a class or function is made of, and the outer variables that it reads."""
    if inspect.isclass(value):
        members = {
            name: member
            for name, member in vars(value).items()
            if not (name.startswith(("__", "_abc_")) or inspect.ismemberdescriptor(member))
            or name == "__call__"
        }
        return [members, value.__bases__]
    codes, names = [value.__code__], set()
    for code in codes:
        names.update(code.co_names)
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    outer = {name: value.__globals__[name] for name in sorted(names & set(value.__globals__))}
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    imported = [
        module for code in codes for module in _import_user_modules(code, value.__globals__)
    ]
    modules = [
        module for module in (*outer.values(), *cells, *imported) if inspect.ismodule(module)
    ]
    attributes: list[Any] = []
    for module in modules:  # grows by the submodules that the code names
        if _is_user_module(module.__name__):
            named = [vars(module)[name] for name in sorted(names & set(vars(module)))]
            modules += [m for m in named if inspect.ismodule(m) and m not in modules]
            attributes += named
    defaults = value.__defaults__, value.__kwdefaults__
    return [value.__code__, defaults, vars(value), outer, cells, imported, attributes]


def signature_of(plugin: Callable[..., Any]) -> inspect.Signature:
    """Give a signature, although its annotations may name what only type checkers import."""
    return inspect.signature(plugin, annotation_format=Format.FORWARDREF)


def require_plugin(description: dict[str, str], fname: object) -> str:
    """Return the name from `describe_plugin`, or say what must be installed."""
    group, name, provider = (description[k] for k in ("group", "name", "provider"))
    if name not in plugin_names(group):
        remedy = (
            f"Call register_plugin({group!r}, {name!r}, plugin) first."
            if provider == "register_plugin"
            else f"Install the package {provider!r}."
        )
        raise ValueError(f"{fname} needs the plugin {name!r} among the {group}. {remedy}")
    return name


def register_plugin(group: str, name: str, plugin: object) -> None:
    """Give your own feature, noise, architecture, data set or decoder a name.

    The name lasts as long as this process. Saved models refer to a plugin by it.

    Parameters
    ----------
    group : "features" | "noises" | "architectures" | "datasets" | "decoders"
        The kind of plugin.
    name : str
        A name that the group does not have yet.
    plugin : object
        An object that follows the group's protocol.

    See Also
    --------
    list_plugins : The names that are taken.
    check_plugin : Test an object against its group's protocol.

    Examples
    --------
    >>> import mne_dnnencoder as dnn
    >>> dnn.register_plugin("features", "four-bands", dnn.Spectrogram(4))
    >>> encoder = dnn.EncoderTRF(feature="four-bands")
    """
    check_choice("group", group, GROUPS)
    if name in plugin_names(group) and _registered[group].get(name) is not plugin:
        raise ValueError(f"The {group} already have a {name!r}. Choose another name.")
    _registered[group][name] = plugin


def list_plugins() -> pd.DataFrame:
    """List the names that can be given as a feature, noise and so on, importing none.

    Returns
    -------
    plugins : DataFrame
        A row for each plugin, with its ``group``, ``name`` and ``provider``.

    See Also
    --------
    register_plugin : Add your own.
    """
    rows = []
    for group in GROUPS:
        rows += sorted((group, e.name, _provider(e)) for e in _entry_points(group))
        rows += [(group, name, "register_plugin") for name in _registered[group]]
    return pd.DataFrame(rows, columns=["group", "name", "provider"])


def registered_plugins() -> dict[str, dict[str, Any]]:
    """Give what `register_plugin` was given, for `restore_plugins` in a worker."""
    return {group: _registered[group] for group in GROUPS if group != "datasets"}


def restore_plugins(plugins: dict[str, dict[str, Any]]) -> None:
    """Register the parent process's plugins."""
    for group, own in plugins.items():
        _registered[group].update(own)
