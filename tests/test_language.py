import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popdesign.language.evaluate import evaluate
from popdesign.language.names import free_names, model_inputs
from popdesign.language.parser import parse_expression, parse_model
from popdesign.language.printer import expression_text
from popdesign.language.tree import Call, Name, Number
from popdesign.runtime.errors import StudyError


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3", 7),
        ("8 / 4 / 2", 1),
        ("8 - 4 - 2", 2),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2 ** -1", 0.5),
        ("1e-1 + .4", 0.5),
        ("min(5, 3, 4) + max(1, 2, 0)", 5),
        ("ifelse(x > 2, 10, 20)", 10),
        ("1 < x < 2", 0),
        ("x > 5 or x == 3 and 1", 1),
        ("(x >= 3) + (x != 3)", 1),
        ("logit(expit(x))", 3),
        ("sin(x)^2 + cos(x)^2 + 2 * cos(0)", 3),
        ("floor(abs(-x / 2)) + log10(100) + sqrt(exp(log(4)))", 5),
    ],
)
def test_expressions_mean_what_they_do_on_paper(text, value):
    assert evaluate(parse_expression(text), {"x": 3.0}) == pytest.approx(value)


def test_names_that_other_systems_reserve_are_the_users():
    tree = parse_expression("E + I * S - N / Q + gamma^beta + lambda + max + order + android + γ")
    assert " ".join(free_names(tree)) == "E I S N Q gamma beta lambda max order android γ"


def test_statements_come_in_any_order_and_may_span_lines():
    equations = parse_model("""
        conc = central / V   # a comment
        d/dt(central) = -k *
                        central
        k = (CL
             / V); lag(central) = 2 * delay
        delay = d0
        central(0) = 1
        bioavailability(central) = F
    """)
    assert free_names(equations.rates["central"], equations.variables) == ("CL", "V", "central")
    assert set(model_inputs(equations)) == {"CL", "V", "d0", "F"}
    assert equations.initial == {"central": Number(1)}


def test_each_variable_follows_those_it_uses():
    assert list(parse_model("a = b + c\nb = c\nc = 1").variables) == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nb = 2 +* 3", r"line 2.*'\*' is not expected"),
        ("a = (1\nb = 2", "line 1.*ends too early"),
        ("a = b\nb = a", "depends on itself"),
        ("a = 1\n\na = 2", "line 3.*already defined on line 1"),
        ("a = 1\nd/dt(a) = 2", "already defined"),
        ("t = 1", "'t' is time"),
        ("a = epx(1)", "Did you mean 'exp'"),
        ("a = exp(1, 2)", "takes 1 argument"),
        ("d/dt(depot) = 0\nlag(depto) = 1", "Did you mean 'depot'"),
        ("d/dt(a) = 0\nb = a\na(0) = b", "depends on the state 'a'"),
        ("a <- 1", "not a statement"),
        ("a = __import__('os')", "has no meaning"),
        ("a = 1e999", "too large"),
        ("# nothing", "no equation"),
        ("a = " + "-" * 5000 + "x", "nested"),
        ("a = x" + "+x" * 5000, "nested"),
        ("\n".join(f"d/dt(s{i}) = 0" for i in range(61)), "61 states"),
        ("a = 1 #" + "x" * 60_000, "characters"),
    ],
    ids=lambda value: value[:25],
)
def test_refusals_name_the_place_and_the_cause(text, message):
    with pytest.raises(StudyError, match=message):
        parse_model(text)


def test_the_deepest_trees_and_longest_chains_need_no_deep_recursion():
    tree = parse_expression("exp(" * 100 + "x" + ")" * 100)
    assert pickle.loads(pickle.dumps(tree)) == tree
    assert parse_expression("(" * 10_000 + "x" + ")" * 10_000) == Name("x")
    chain = parse_model("\n".join(f"v{i} = v{i + 1}" for i in range(3000)))
    assert model_inputs(chain) == ("v3000",)


TOKENS = [*"xyt01()+-*/^=<>,;#.&|\n ", "d/dt(", "lag(", "(0)", "min(", "ifelse(", "e9", " and "]


@settings(max_examples=300, deadline=None)
@given(st.text() | st.lists(st.sampled_from(TOKENS)).map(lambda parts: "x=" + "".join(parts)))
def test_any_text_gives_equations_or_a_study_error(text):
    try:
        assert parse_model(text).variables or parse_model(text).rates
    except StudyError as error:
        assert "model" in str(error)


TREES = st.recursive(
    st.sampled_from([Name("x"), Name("y"), Number(2.0), Number(-0.5), Number(1e-20)]),
    lambda part: (
        st.builds(Call, st.sampled_from([*"+-*/^<", "==", "min"]), st.tuples(part, part))
        | st.builds(Call, st.just("neg"), st.tuples(part.filter(lambda n: type(n) is not Number)))
    ),
    max_leaves=8,
)


@settings(deadline=None)
@given(TREES)
def test_a_printed_tree_parses_back(tree):
    assert parse_expression(expression_text(tree)) == tree
