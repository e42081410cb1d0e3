import tomllib

import pytest
from click.testing import CliRunner

import arena
from arena.cli.main import main
from arena.planning.spec import make_spec
from arena.registry.resolver import ComponentResolver
from arena.registry.selectors import parse_selector
from arena.registry.sweeps import expand_sweeps
from arena.workspace import load_registry


def format_sweep(value_count):
    return f"sweep({','.join(map(str, range(1, value_count + 1)))})"


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("a[x=sweep(1, 1e+3 ),y=2]", ["a[x=1,y=2]", "a[x=1e+3,y=2]"]),
        (
            "a[x=sweep(1,2)]+b[y=sweep(c,d)]",
            ["a[x=1]+b[y=c]", "a[x=1]+b[y=d]", "a[x=2]+b[y=c]", "a[x=2]+b[y=d]"],
        ),
        ("a[x=sweep([1,2],[3],[])]", ["a[x=[1,2]]", "a[x=[3]]", "a[x=[]]"]),
        ("a[x=[sweep(1,2),3]]", ["a[x=[1,3]]", "a[x=[2,3]]"]),
        ("a[x=sweep('b,)]',o'neil,f(1))]", ["a[x='b,)]']", "a[x=o'neil]", "a[x=f(1)]"]),
        ("a[x=sweep(b[y=sweep(1,2)],c)]", ["a[x=b[y=1]]", "a[x=b[y=2]]", "a[x=c]"]),
        ("a[x=sweep(1)]", ["a[x=1]"]),
    ],
)
def test_sweep_expands_to_handwritten_selectors(selector, expected):
    assert expand_sweeps([selector, expected[0]]) == expected


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("'sweep(1,2)'", "sweep(1,2)"),
        ('"b[y=sweep(1,2)]"', "b[y=sweep(1,2)]"),
        ("sweep(1).csv", "sweep(1).csv"),
        ("sweep", "sweep"),
        ("[1,2]", ["1", "2"]),
    ],
)
def test_other_values_stay_literal(text, value):
    (selector,) = expand_sweeps([f"a[x={text}]"])
    assert parse_selector(selector) == ("a", {"x": value})


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("a[x=sweep()]", "has no values"),
        ("a[x=sweep(1,,2)]", "an empty value"),
        ("a[x=sweep(0.1,0.10)]", "the value 0.10 twice"),
        ("a[x=sweep(b,'b')]", "the value 'b' twice"),
        ("a[x=sweep([1,2],[1, 2])]", "twice"),
        ("a[x=sweep(1,2]", "Cannot parse the sweep"),
        ("a[x=sweep(1,2)", "Cannot parse the sweep"),
        ("a[x=sweep(", "Cannot parse the sweep"),
        pytest.param(f"a[x={format_sweep(1001)}]", "at most 1,000 points", id="long"),
        pytest.param(f"a[{f'x={format_sweep(10)},' * 9}]", "at most 1,000 points", id="product"),
    ],
)
def test_invalid_sweep_raises(selector, message):
    with pytest.raises(arena.InputError, match=message):
        expand_sweeps([selector])


def test_sweep_is_refused_where_one_component_is_expected():
    with pytest.raises(arena.InputError, match="Expected one component, got the sweep"):
        load_registry().create_component("verifier", "residual[offset=sweep(0,1)]")


def test_instance_parameter_is_never_a_sweep():
    class Tagged(arena.Defense):
        name = "tagged"
        tag: str = ""

    selector = ComponentResolver(load_registry()).to_selector("defense", Tagged(tag="sweep(1,2)"))
    assert expand_sweeps([selector]) == ["tagged[tag='sweep(1,2)']"]


def test_spec_expands_every_list_and_only():
    keys = ["tasks", "victims", "thieves", "strangers"]
    keys += ["defenses", "attacks", "verifiers", "monitors"]
    selector, points = "a[x=sweep(1,2)]", ["a[x=1]", "a[x=2]"]
    spec = make_spec({key: [selector] for key in keys} | {"only": {selector: [selector]}})
    assert all(getattr(spec, key) == points for key in keys)
    assert spec.only == dict.fromkeys(points, points)
    with pytest.raises(arena.InputError, match=r"'a\[x=1\]' is given twice"):
        make_spec({"tasks": ["a"], "only": {selector: ["b"], "a[x=1]": ["c"]}})


def test_job_count_limit_counts_points():
    sweep = format_sweep(900)
    arguments = [f"--defense=a[x={sweep}]", f"--attack=b[x={sweep}]", "--dry-run"]
    result = CliRunner().invoke(main, ["run", *arguments])
    assert result.exit_code == 2 and "jobs; the limit is 500,000" in result.stderr


def test_sweep_has_the_jobs_of_its_handwritten_points(run_tournament):
    keys = {"defenses": ["none"], "verifiers": [], "monitors": [], "seeds": [0]}
    points = ["knockoff+quantize[bits=2]", "knockoff+quantize[bits=4]"]
    swept = run_tournament(attacks=[("knockoff", "quantize[bits=sweep(2,4)]")], **keys)
    assert [row["attack"] for row in swept["thefts"]] == points
    spec = tomllib.loads(arena.render(swept, "spec")["spec.toml"])
    assert spec["attacks"] == points
    handwritten = arena.run(spec, workers=0, device="cpu")
    assert handwritten.jobs["run"] == 0 and handwritten["thefts"] == swept["thefts"]
