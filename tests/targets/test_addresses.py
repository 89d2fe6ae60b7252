"""The names of devices, as users type them."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.core.errors import BenchError
from bench.targets.device.addresses import address_of
from bench.targets.native.platforms import ANDROID, ARM_32, ARM_64, platform_of
from bench.targets.registry import plain_name


@pytest.fixture(autouse=True, scope="module")
def with_both_programs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "which", lambda name: name)
        yield


@pytest.mark.parametrize(
    ("typed", "command", "folder"),
    [
        (" SSH://pi@raspberrypi/ ", "ssh -T -l pi -- raspberrypi sh", ""),
        ("ssh://Lab_Board", "ssh -T -- Lab_Board sh", ""),
        (
            "ssh://ann@corp.example@10.0.0.5:2222/mnt/a b",
            "ssh -T -l ann@corp.example -p 2222 -- 10.0.0.5 sh",
            "/mnt/a b",
        ),
        ("ssh://[fe80::1%eth0]:22/~/data/", "ssh -T -p 22 -- fe80::1%eth0 sh", "~/data/"),
        ("ssh://pi@host:/mnt/usb", "ssh -T -l pi -- host sh", "/mnt/usb"),
        ("ssh://pi@host:~/usb", "ssh -T -l pi -- host sh", "~/usb/"),
        ("adb", "adb shell -T -e none sh", ""),
        ("adb://192.168.1.5:5555", "adb -s 192.168.1.5:5555 shell -T -e none sh", ""),
        (
            "adb://adb-R5-x._adb-tls-connect._tcp/userdata",
            "adb -s adb-R5-x._adb-tls-connect._tcp shell -T -e none sh",
            "/userdata",
        ),
    ],
)
def test_a_name_gives_the_command_that_opens_a_shell(typed, command, folder):
    found = address_of(plain_name(typed))
    assert (" ".join(found.command), found.folder) == (command, folder)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("ssh", "not the address of a host"),
        ("ssh://-oProxyCommand=x", "not the address of a host"),
        ("ssh://host:99999", "not the address of a host"),
        ("ssh://pi:hunter2@host", "takes no password"),
        ("pi@raspberrypi", "Write a host as ssh://USER@HOST"),
        ("ssh pi@raspberrypi", "Write a host as ssh://USER@HOST"),
        ("adb://-d", "not the address of a device"),
        ("android", "Write adb"),
    ],
)
def test_any_other_name_is_refused_with_the_right_form(typed, said):
    with pytest.raises(BenchError, match=said) as refusal:
        address_of(plain_name(typed))
    assert "hunter2" not in refusal.value.message


@given(st.sampled_from(["ssh", "adb"]), st.text("ab-@:/ $;'[]1\n"))
def test_no_name_adds_an_option_or_reaches_the_remote_command(scheme, rest):
    try:
        command = address_of(f"{scheme}://{rest}").command
    except BenchError:
        return
    assert command[-1] == "sh"
    assert {word for word in command if word.startswith("-")} <= {"-T", "-l", "-p", "--", "-s", "-e"}


def test_the_platform_is_that_of_the_programs_and_not_of_the_kernel():
    loaders = [[ARM_32.loader], [ARM_32.loader, ARM_64.loader], [ANDROID.loader]]
    assert [platform_of("it", "Linux", "aarch64", own) for own in loaders] == [ARM_32, ARM_64, ANDROID]
    with pytest.raises(BenchError, match="it runs Linux on aarch64, without glibc"):
        platform_of("it", "Linux", "aarch64", [])
