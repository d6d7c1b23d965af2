"""Discovery, with fake distributions on the import path."""

import subprocess
import sys
import textwrap
import warnings

import pytest
from sound_methods import Plain

import posteriori as po
from posteriori import testing
from posteriori._methods import registry as _registry

TARGET = testing.Normal(n=4, average=1.0).target
HEAD = '''
import posteriori as po

class Mine:
    """My own rule.

    More about it."""

    def integrate(self, target, *, rng, stop):
        return po.resolve("grid", "integrator").integrate(target, rng=rng, stop=stop)
'''


def offering(methods):
    return f"@po.hookimpl\ndef posteriori_methods():\n    return {methods}"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a plugin, for a registry that has not yet looked for any."""
    monkeypatch.setattr(_registry, "_registry", _registry.Registry())
    modules = []

    def install(distribution, source, entry="mine"):
        module = distribution.replace("-", "_")
        info = tmp_path / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0")
        (info / "entry_points.txt").write_text(f"[posteriori]\n{entry} = {module}\n")
        (tmp_path / f"{module}.py").write_text(HEAD + textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_a_plugin_is_found_on_first_use_and_works_by_name(install):
    install("good-one", offering("{'mine': Mine}"))
    assert "good_one" not in sys.modules

    assert po.infer(TARGET, method="mine", rng=0).converged
    info = po.available_methods()["mine"]
    assert (info.kind, info.origin, info.summary) == ("integrator", "good-one", "My own rule.")
    assert "mine" in repr(po.available_methods())
    assert type(info()).__name__ == "Mine"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_package", "absent_package"),
        ("raise SystemExit('no licence')", "no licence"),
        ("def (", "SyntaxError"),
        ("@po.hookimpl\ndef posteriori_method(): ...", "unknown hook 'posteriori_method'"),
        ("def posteriori_methods(): ...", "hookimpl"),
        ("@po.hookimpl\ndef posteriori_methods(config): ...", "config"),
        (offering("1 / 0"), "ZeroDivisionError"),
        (offering("[Mine]"), "must return a dict"),
        (offering("None"), "must return a dict"),
        (offering("{'bad': lambda size: Mine()}"), "no arguments"),
        (offering("{'bad': dict}"), "has none of"),
        (offering("{3: Mine}"), "name is a string"),
        (
            "Mine.integrate = lambda self, target: 0\n" + offering("{'bad': Mine}"),
            "wrong signature",
        ),
    ],
)
def test_a_broken_plugin_is_reported_and_harms_no_other(install, source, cause):
    install("a-broken", source)
    install("b-good", offering("{'mine': Mine}"))

    with pytest.warns(po.PluginWarning, match=f"(?s)a-broken.*{cause}"):
        assert {"mine", "grid"} <= set(po.available_methods())
    assert "bad" not in po.available_methods()
    with pytest.raises(po.TargetError, match=f"(?s)a-broken.*{cause}"):
        po.infer(TARGET, method="bad")


def test_a_broken_plugin_stops_nothing_where_warnings_are_errors(install):
    install("a-broken", "import absent_package")
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("error")
        assert po.infer(TARGET, method="grid", rng=0).converged
    assert "a-broken" in str(shown[0].message)


@pytest.mark.parametrize("distribution", ["aaa", "zzz"])
@pytest.mark.parametrize("name", ["grid", "Grid"])
def test_a_built_in_keeps_its_name(install, distribution, name):
    install(distribution, offering(f"{{{name!r}: Mine, 'mine': Mine}}"), entry="grid")
    with pytest.warns(po.PluginWarning, match=f"{distribution}.*taken by posteriori"):
        methods = po.available_methods()
    assert (methods["grid"].origin, methods["mine"].origin) == ("posteriori", distribution)


def test_two_plugins_that_claim_one_name_are_both_named(install):
    install("second", offering("{'mine': Mine}"))
    install("first", offering("{'mine': Mine}"))
    with pytest.warns(po.PluginWarning, match="second.*taken by first"):
        assert po.available_methods()["mine"].origin == "first"


def test_a_plugin_may_use_the_registry_while_it_loads(install):
    install(
        "eager", "INNER = po.resolve('laplace', 'approximator')\n" + offering("{'mine': Mine()}")
    )
    assert po.available_methods()["mine"].origin == "eager"


def test_an_interrupted_discovery_starts_again(install):
    install(
        "slow",
        "import sys\nif sys.flag.pop(): raise KeyboardInterrupt\n" + offering("{'mine': Mine}"),
    )
    sys.flag = [False, True]
    try:
        with pytest.raises(KeyboardInterrupt):
            po.available_methods()
        assert "mine" in po.available_methods()
    finally:
        del sys.flag


def test_an_unknown_name_gets_a_suggestion_and_the_list():
    with pytest.raises(po.TargetError, match=r"(?s)Did you mean 'importance'.*auto, bfgs"):
        po.infer(TARGET, method="importnce")


@pytest.mark.parametrize("method", ["newton", po.available_methods()["newton"]()])
def test_a_method_of_the_wrong_kind_is_told_so(method):
    with pytest.raises(po.TargetError, match=r"an Optimizer, not an Integrator.*po.maximize.*grid"):
        po.infer(TARGET, method=method)


def test_something_that_is_no_method_is_told_what_one_is():
    with pytest.raises(TypeError, match=r"integrate\(target, \*, rng, stop\)"):
        po.infer(TARGET, method=print)


def test_names_classes_and_instances_are_alike(install):
    po.register("my_plain", Plain)
    ways = [Plain(), Plain, "my_plain", " My-Plain", po.available_methods()["my_plain"]]
    means = {po.infer(TARGET, method=way, tol=0.05, rng=1).mean("mu").value for way in ways}
    assert len(means) == 1


def test_registration_replaces_nothing_in_silence(install):
    first, second = Plain(), Plain()
    po.register("plain", first)
    with pytest.raises(po.TargetError, match="replace=True"):
        po.register("plain", second)
    assert po.resolve("plain", "integrator") is first
    po.register("plain", second, replace=True)
    assert po.resolve("plain", "integrator") is second
    with pytest.raises(po.TargetError, match="taken by posteriori"):
        po.register("grid", Plain, replace=True)


def test_only_a_run_time_name_can_be_unregistered(install):
    po.register("plain", Plain)
    po.unregister("plain")
    assert "plain" not in po.available_methods()
    with pytest.raises(po.TargetError, match="comes from posteriori"):
        po.unregister("grid")


def test_importing_the_library_loads_no_plugin():
    code = "import sys, posteriori; assert 'posteriori_plugins' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
