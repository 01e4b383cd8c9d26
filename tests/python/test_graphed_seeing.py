"""Check mode, explain, DOT and the notebook's picture."""

import logging
from xml.etree import ElementTree

import numpy as np
import pytest
from machines import warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")


def test_check_mode_is_quiet_about_a_graph_that_is_right(machine):
    @relaunch.graphed(check=3)
    def step(x):
        out = machine.new()
        machine.axpy(2.0, x, out)
        return out

    x = machine.new()
    assert [machine.read(step(x.fill_(i))) for i in range(11)] == [*range(0, 22, 2)]
    assert (step.stats().checks, step.stats().mismatches) == (3, 0)


def test_check_mode_names_a_changed_global_and_uses_the_new_value(machine):
    x, y, a = machine.new(1), machine.new(), 1.0
    step = relaunch.graphed(lambda y: [machine.axpy(b, x, y) for b in (0.0, 0.0, a)], check=1)
    step.precapture(y)
    a = 2.0
    with warns(r"launch 3 \(axpy\), argument 1: was 1.0, now 2.0"):
        step(y)
    step(y)
    assert (machine.read(y), step.stats().mismatches) == (5, 1)


def test_check_mode_finds_replaced_weights(machine):
    weights, y = [machine.new(1)], machine.new()
    step = relaunch.graphed(lambda y: machine.axpy(1.0, weights[0], y), check=1)
    step.precapture(y)
    weights[0] = machine.new(10)
    with warns("argument 2: was 0x"):
        step(y)
    assert machine.read(y) == 11


def test_check_mode_finds_a_kernel_that_ignores_the_current_stream(gpu):
    x, y = gpu.new(1), gpu.new()

    @relaunch.graphed(check=1)
    def step(y):
        gpu.axpy(1.0, x, y)
        gpu.kernels.axpy_on(0, 10.0, x, y)
        gpu.axpy(100.0, x, y)

    with warns("default stream"):
        for _ in range(5):
            step(y)
    assert gpu.read(y) == 555


def test_explain_names_the_argument_that_keeps_changing(cpu):
    add, _ = cpu.adder(outputs="reuse")  # which keeps addresses in the key
    inputs, y = np.ones((100, 1)), np.zeros(1)
    for row in [0, 0, *range(1, 99)]:
        add(1.0, y=y, x=inputs[row])
    assert "argument 'x' changed address in 98 of 100 calls" in add.explain()
    assert "'y'" not in add.explain()


def test_captures_reach_the_logger(cpu, caplog):
    add, _ = cpu.adder()
    with caplog.at_level(logging.DEBUG, "relaunch"):
        add.precapture(1.0, cpu.new(), cpu.new())
    assert "add: captured 1 launch on cpu:0" in caplog.messages


NAME = '<b>"&amp;\\N é'


@pytest.fixture
def oddly_named(machine):
    def pause():
        pass

    def step(x, y):
        machine.axpy(1.0, x, y)
        relaunch.eager(pause)()
        machine.axpy(1.0, x, y)

    pause.__qualname__ = step.__qualname__ = NAME
    graphed = relaunch.graphed(step)
    graphed.precapture(machine.new(), machine.new())
    return graphed


def test_dot_has_each_launch_and_names_stay_text(oddly_named):
    dot = oddly_named.to_dot()
    assert dot.startswith("digraph") and dot.count("axpy") == dot.count("->") == 2
    assert '<b>\\"&amp;amp;\\\\N é' in dot


def test_a_notebook_gets_a_table_and_a_picture_in_which_names_stay_text(oddly_named):
    page = ElementTree.fromstring(oddly_named._repr_html_())
    heads, cells = ([each.text for each in row] for row in page.iter("tr"))
    assert dict(zip(heads, cells, strict=True))["captures"] == "1"
    assert page.find("table/caption").text == NAME
    first, middle, last = (title.text for title in page.iterfind(".//{*}svg//{*}title"))
    assert "axpy" in first and NAME in middle and "axpy" in last
    assert len(page.findall(".//{*}line")) == 2
