"""Finding methods by name, among installed plugins and those registered at run time."""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any
lazy from importlib import metadata
lazy from importlib.metadata import EntryPoint

import attrs
import pluggy

from posteriori._base.errors import TargetError
from posteriori._base.signatures import signature_of
from posteriori._base.validation import suggestion

PROJECT = "posteriori"
RUN_TIME = "registered at run time"

MethodFactory = Callable[[], Any]
hookimpl = pluggy.HookimplMarker(PROJECT)
hookspec = pluggy.HookspecMarker(PROJECT)


@attrs.frozen
class Kind:
    """A protocol's one method, the arguments that it is called with, and the user's way to it."""

    verb: str
    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    entrance: str

    def __str__(self) -> str:
        return f"{self.verb}({', '.join([*self.positional, '*', *self.keywords])})"


KINDS = {
    "integrator": Kind("integrate", ("target",), ("rng", "stop"), "po.infer"),
    "optimizer": Kind("maximize", ("target",), ("rng", "start"), "po.maximize"),
    "approximator": Kind("approximate", ("target",), ("rng",), "po.approximate"),
    "sampler": Kind("sample", ("target", "n"), ("rng",), "po.sample"),
    "mode_finder": Kind("find_modes", ("target",), ("rng",), "Auto(stages=...)"),
    "stage": Kind("run", ("target", "state"), ("rng", "stop"), "Auto(stages=...)"),
}


class PluginWarning(UserWarning):
    """An installed plugin, or one of its methods, was left out."""


class WrongKind(TargetError, TypeError):
    """Something was given as a method of a kind that it is not."""


class Hooks:
    """What a plugin may implement."""

    @hookspec
    def posteriori_methods(self) -> dict[str, MethodFactory]:
        """The plugin's methods by name. Each factory works with no arguments."""
        raise NotImplementedError


@attrs.frozen
class MethodInfo:
    """A registered method. Calling it makes an instance with default options.

    Attributes
    ----------
    kinds
        Those of "integrator", "optimizer", "approximator", "sampler" and "mode_finder" that
        it is, or else "stage".
    origin
        The distribution that supplied it, or "registered at run time".
    summary
        The first line of its docstring.
    """

    name: str
    kinds: tuple[str, ...]
    origin: str
    summary: str
    factory: MethodFactory = attrs.field(repr=False)

    @property
    def kind(self) -> str:
        """The `kinds` as one phrase."""
        return ", ".join(self.kinds)

    def __call__(self) -> Any:
        return self.factory()


class Methods(Mapping[str, MethodInfo]):
    """Methods by name, which print as a table. `problems` says what was left out, and why."""

    def __init__(self, methods: list[MethodInfo], problems: list[str]) -> None:
        self._methods = {info.name: info for info in sorted(methods, key=lambda info: info.name)}
        self.problems = tuple(problems)

    def __getitem__(self, name: str) -> MethodInfo:
        return self._methods[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._methods)

    def __len__(self) -> int:
        return len(self._methods)

    def __repr__(self) -> str:
        rows = [("name", "kind", "origin", "summary")]
        rows += [(info.name, info.kind, info.origin, info.summary) for info in self.values()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
        return "\n".join([*lines, *self.problems])


def kinds_of(method: object) -> tuple[str, ...]:
    """The kinds whose method this class or instance has. Most kinds serve as stages anyway."""
    kinds = [name for name, kind in KINDS.items() if callable(getattr(method, kind.verb, None))]
    return tuple(name for name in kinds if name != "stage" or len(kinds) == 1)


def is_stage(method: object) -> bool:
    """Whether it has a Stage's `run`, and not some other method of that common name."""
    if not callable(run := getattr(method, "run", None)):
        return False
    if inspect.ismethod(run):  # Reading a signature is slow, and a function's is read only once.
        return _takes_a_state(run.__func__)
    return kinds_of(method) == ("stage",)


@functools.lru_cache(maxsize=256)
def _takes_a_state(run: Callable[..., Any]) -> bool:
    try:
        signature_of(run).bind("self", "target", "state", rng=None, stop=None)
    except TypeError:
        return False
    return True


def _key(name: str) -> str:
    return name.strip().lower().replace("-", "_").replace(" ", "_")


def _described(name: str, given: Any, origin: str) -> MethodInfo:
    """Describe a class, a factory or an instance, or say why it cannot serve as a method."""
    if not (isinstance(name, str) and name.strip()):
        raise TargetError(f"A method's name is a string, as in {{'mine': Mine}}, not {name!r}.")
    is_factory = isinstance(given, type) or (callable(given) and not kinds_of(given))
    factory = given if is_factory else lambda: given
    method = _made(factory)
    if not (kinds := kinds_of(method)):
        raise WrongKind(f"{method!r:.80} has none of {', '.join(map(str, KINDS.values()))}.")
    for kind in kinds:
        _check_signature(method, KINDS[kind])
    summary = (method.__doc__ or "").strip().partition("\n")[0]
    return MethodInfo(name, kinds, origin, summary, factory)


def _made(factory: MethodFactory) -> Any:
    try:
        return factory()
    except TypeError as error:
        raise WrongKind(f"{factory!r} cannot be made with no arguments: {error}") from error


def _check_signature(method: object, kind: Kind) -> None:
    signature = signature_of(getattr(method, kind.verb))
    try:
        signature.bind(*kind.positional, **dict.fromkeys(kind.keywords))
    except TypeError as error:
        raise WrongKind(
            f"{type(method).__name__}.{kind.verb} has the wrong signature for {kind}: {error}."
        ) from None


def _offered(entry: EntryPoint) -> Mapping[str, Any]:
    # A manager for each plugin keeps a bad hook, or a repeated entry name, from touching others.
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(Hooks)
    manager.register(entry.load(), entry.name)
    manager.check_pending()
    if not manager.hook.posteriori_methods.get_hookimpls():
        raise LookupError("It has no function posteriori_methods under @posteriori.hookimpl.")
    offered = next(iter(manager.hook.posteriori_methods()), None)
    if not isinstance(offered, Mapping):
        raise TypeError(f"posteriori_methods must return a dict by name, not {offered!r:.80}.")
    return offered


class Registry:
    """The methods that are known, and what went wrong in finding them."""

    def __init__(self) -> None:
        self.methods: dict[str, MethodInfo] = {}
        self.problems: list[str] = []
        self._discovered = False
        # Re-entrant, because a plugin may look up or register a method while it is imported.
        self._lock = threading.RLock()

    def ready(self) -> Registry:
        """Load the installed plugins, if that has not been done."""
        with self._lock:
            if not self._discovered:
                self._discovered = True
                try:
                    self._discover()
                except BaseException:  # After Ctrl-C, the next use must not see half of them.
                    self._discovered, self.methods, self.problems = False, {}, []
                    raise
        return self

    def _discover(self) -> None:
        entries = metadata.entry_points(group=PROJECT)
        origin_of = functools.cache(lambda dist: dist.name)  # Each call parses a whole README.
        # This distribution comes first, so that a new plugin never changes what a name means.
        found = sorted(
            ((origin_of(entry.dist) or entry.module, entry) for entry in entries),
            key=lambda pair: (pair[0] != PROJECT, pair[0], pair[1].name),
        )
        for origin, entry in found:
            source = f"The plugin {entry.name!r} ({entry.value}) of the distribution {origin}"
            problems = [f"{source} {problem}" for problem in self._load(entry, origin)]
            self.problems += problems
            for problem in problems:
                _report(problem)

    def _load(self, entry: EntryPoint, origin: str) -> Iterator[str]:
        """Add a plugin's methods, and yield what went wrong."""
        try:
            offered = _offered(entry)
        except (Exception, SystemExit) as error:
            yield f"failed to load. {type(error).__name__}: {error}"
            return
        for name, factory in offered.items():
            try:
                self.add(_described(name, factory, origin))
            except (Exception, SystemExit) as error:
                yield f"offers {name!r}, which was left out. {type(error).__name__}: {error}"

    def add(self, info: MethodInfo, replace: bool = False) -> None:
        key = _key(info.name)
        holder = self.methods.get(key)
        owner = holder.origin if holder else None
        if owner == RUN_TIME and not replace:
            raise TargetError(
                f"The name {info.name!r} was taken at run time. Register with replace=True to "
                "take its place, or choose another name."
            )
        if owner not in (None, RUN_TIME) and holder != info:
            raise TargetError(f"The name {info.name!r} is taken by {owner}. Choose another.")
        self.methods[key] = info

    def find(self, name: str) -> MethodInfo:
        if (info := self.methods.get(_key(name))) is not None:
            return info
        known = sorted(info.name for info in self.methods.values())
        lines = [f"No method is named {name!r}.{suggestion(_key(name), known)}"]
        raise TargetError("\n".join([*lines, f"Known: {', '.join(known)}.", *self.problems]))


def _report(problem: str) -> None:
    try:
        warnings.warn(problem, PluginWarning, stacklevel=2)
    except PluginWarning as warning:
        # Even where warnings are errors, one package's fault must not stop every other method.
        warnings.showwarning(warning, PluginWarning, __file__, 0)


_registry = Registry()


def available_methods() -> Methods:
    """Every method by name, with its kind, origin and summary. It prints as a table."""
    registry = _registry.ready()
    return Methods(list(registry.methods.values()), registry.problems)


def register(name: str, method: Any, *, replace: bool = False) -> None:
    """Make a method known by name for the rest of this process.

    Parameters
    ----------
    method
        A class or function that makes the method with no arguments, or an instance.
    replace
        Whether it may take the place of an earlier `register`. An installed method keeps its name.
    """
    _registry.ready().add(_described(name, method, RUN_TIME), replace)


def unregister(name: str) -> None:
    """Forget a method that was given to `register`."""
    info = _registry.ready().find(name)
    if info.origin != RUN_TIME:
        raise TargetError(f"{name!r} comes from {info.origin}, so it cannot be unregistered.")
    del _registry.methods[_key(name)]


def instance(method: Any) -> Any:
    """A method from its registered name, its class, its `MethodInfo` or itself."""
    if isinstance(method, str):
        return _registry.ready().find(method)()
    return _made(method) if isinstance(method, type | MethodInfo) else method


def resolve(method: Any, kind: str) -> Any:
    """A method of this kind, such as "integrator" or "mode_finder".

    `method` is an instance, a registered name, or a class that needs no arguments.
    """
    found = instance(method)
    if callable(getattr(found, KINDS[kind].verb, None)):
        return found
    if kinds := kinds_of(found):
        name = repr(method) if isinstance(method, str) else type(found).__name__
        cause = (
            f"{name} is {' and '.join(map(_a, kinds))}, not {_a(kind)}: "
            f"give it to {KINDS[kinds[0]].entrance}."
        )
    else:
        cause = f"{found!r:.80} is not {_a(kind)}, which has a method {KINDS[kind]}."
    fitting = [name for name, info in available_methods().items() if kind in info.kinds]
    raise WrongKind(f"{cause} The known {kind}s are {', '.join(fitting)}.")


def _a(kind: str) -> str:
    return f"{'an' if kind[0] in 'aeiou' else 'a'} {kind.title().replace('_', '')}"
