import copy
import pickle
import random

import numpy as np
import pytest

import relaunch


@pytest.mark.parametrize(
    "arguments",
    [
        ("cuda:1",),
        ("cuda", 1),
        ("cuda:1", 1),
        (2, 1),
        (np.int32(2), np.uint8(1)),
        (relaunch.device("cuda:1"),),
    ],
    ids=repr,
)
def test_each_spelling_gives_the_same_device(arguments):
    for make in (relaunch.device, relaunch.Device):
        device = make(*arguments)
        assert (device.type, device.index, device.dlpack_device_type()) == ("cuda", 1, 2)
        assert {relaunch.device("cuda:1"): "found"}[device] == "found"


def test_a_device_of_tvm_ffi_is_a_spelling_too():
    import tvm_ffi

    test_each_spelling_gives_the_same_device((tvm_ffi.device("cuda:1"),))


def test_the_index_is_optional_and_has_a_keyword():
    assert relaunch.device("cuda") == relaunch.device(2) == relaunch.device("cuda:0")
    assert relaunch.device(index=3, device_type="cpu") == relaunch.device("cpu:3")


def test_devices_differ_by_type_and_index():
    devices = [relaunch.device(kind, index) for kind in (1, 2, 255) for index in (0, 1, 4095)]
    assert all((a == b) == (a is b) and (a != b) == (a is not b) for a in devices for b in devices)
    assert relaunch.device("cpu") != "cpu:0"


@pytest.mark.parametrize("device", [relaunch.device("cuda:3"), relaunch.device(200, 4095)], ids=str)
def test_a_device_survives_pickle_copy_and_repr(device):
    assert pickle.loads(pickle.dumps(device)) == copy.deepcopy(device) == device
    assert eval(repr(device)) == device


def test_names_and_codes_are_those_of_tvm_ffi():
    import tvm_ffi

    for name, code in tvm_ffi.Device._DEVICE_NAME_TO_TYPE.items():
        assert relaunch.device(name).dlpack_device_type() == code, name
        assert relaunch.device(tvm_ffi.device(name, 2)) == relaunch.device(code, 2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("cuda", -1), ValueError, "id -1 "),
        ((-1, 0), ValueError, "type -1 "),
        ((0,), ValueError, "type 0 "),
        (("cuda", 100_000_000), ValueError, "id 100000000 "),
        (("cuda", 2**32), ValueError, "id 4294967296 "),
        (("cuda", 2**70), ValueError, str(2**70)),
        (("cuda:-1",), ValueError, "'-1'"),
        (("cuda:100000000",), ValueError, "'100000000'"),
        (("cuda:",), ValueError, "not a number"),
        (("cuda:0:1",), ValueError, "'0:1'"),
        (("cuda:0", 1), ValueError, "cannot also have index 1"),
        (("gpu",), ValueError, "unknown device 'gpu'"),
        (("",), ValueError, "unknown device ''"),
        (("cpu\0:1",), ValueError, "NUL"),
        (("cuda", True), TypeError, "not bool"),
        (("cuda", 1.0), TypeError, "not float"),
        ((None,), TypeError, "not NoneType"),
        ((relaunch.Device,), TypeError, "not type"),
        ((), TypeError, "missing its argument 'device_type'"),
        (("cpu", 0, 0), TypeError, "at most 2"),
    ],
)
def test_a_bad_device_is_refused_by_name(arguments, error, message):
    with pytest.raises(error, match=message):
        relaunch.device(*arguments)


@pytest.mark.parametrize("index", [-1, 100_000_000])
def test_an_absurd_device_of_tvm_ffi_never_reaches_its_table(index):
    import tvm_ffi

    device = tvm_ffi.Device(2, index)
    with pytest.raises(ValueError, match=f"id {index} "):
        relaunch.use_raw_stream(device, 1)
    with pytest.raises(ValueError, match=f"id {index} "):
        relaunch.get_raw_stream(device)


def test_a_new_object_at_an_old_address_is_read_anew():
    import tvm_ffi

    for index in range(200):
        assert relaunch.device(f"cuda:{index}").index == index
        assert relaunch.device(tvm_ffi.Device(2, index)).index == index


def test_a_device_that_can_change_is_read_each_time():
    class Movable:
        index = 0

        def dlpack_device_type(self):
            return 2

    device = Movable()
    assert relaunch.device(device).index == 0
    device.index = 1
    assert relaunch.device(device).index == 1


def test_random_text_is_parsed_or_refused():
    generator = random.Random(1)
    tokens = ["cuda", "cpu", "cu", ":", ":", "0", "7", "4096", "-", " ", "é", "\udc80", "9" * 30]
    accepted = 0
    for _ in range(3000):
        text = "".join(generator.choices(tokens, k=generator.randint(0, 4)))
        try:
            device = relaunch.device(text)
        except ValueError:
            continue
        name, _, index = text.split(" ")[0].partition(":")
        assert (device.type, device.index) == (name, int(index or 0))
        accepted += 1
    assert accepted > 50


def test_device_names(cuda):
    assert len(relaunch.device_names("cpu")) == 1
    assert all(relaunch.device_names(cuda))
    with pytest.raises(relaunch.Error, match="no back end .*vulkan"):
        relaunch.device_names("vulkan")
