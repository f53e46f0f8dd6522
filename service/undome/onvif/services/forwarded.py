"""The allowlist of PTZ and Imaging operations that are forwarded to the real camera."""

import re

from lxml import etree

from undome.onvif import soap
from undome.onvif.camera.description import CameraDescription
from undome.onvif.camera.link import CameraLink
from undome.onvif.elements import (
    Content,
    Element,
    build_element,
    find_element,
    find_elements,
    find_text,
    get_local_name,
    get_qualified_name,
    to_lxml_tag,
)
from undome.onvif.names import VIDEO_SOURCE
from undome.onvif.services.call import Call, OperationRegistry

operations = OperationRegistry("tptz")
# Each operation's arguments, in order. SendAuxiliaryCommand is excluded, since its meaning is vendor-defined.
FORWARDED_OPERATIONS = {
    "tptz:GetServiceCapabilities": (),
    "tptz:GetNodes": (),
    "tptz:GetNode": ("NodeToken",),
    "tptz:GetConfigurations": (),
    "tptz:GetConfiguration": ("PTZConfigurationToken",),
    "tptz:GetConfigurationOptions": ("ConfigurationToken",),
    "tptz:GetCompatibleConfigurations": ("ProfileToken",),
    "tptz:GetStatus": ("ProfileToken",),
    "tptz:ContinuousMove": ("ProfileToken", "Velocity", "Timeout"),
    "tptz:RelativeMove": ("ProfileToken", "Translation", "Speed"),
    "tptz:AbsoluteMove": ("ProfileToken", "Position", "Speed"),
    "tptz:Stop": ("ProfileToken", "PanTilt", "Zoom"),
    "tptz:GetPresets": ("ProfileToken",),
    "tptz:GotoPreset": ("ProfileToken", "PresetToken", "Speed"),
    "tptz:SetPreset": ("ProfileToken", "PresetName", "PresetToken"),
    "tptz:RemovePreset": ("ProfileToken", "PresetToken"),
    "tptz:GotoHomePosition": ("ProfileToken", "Speed"),
    "tptz:SetHomePosition": ("ProfileToken",),
    "timg:GetServiceCapabilities": (),
    "timg:GetImagingSettings": ("VideoSourceToken",),
    "timg:SetImagingSettings": ("VideoSourceToken", "ImagingSettings", "ForcePersistence"),
    "timg:GetOptions": ("VideoSourceToken",),
    "timg:GetMoveOptions": ("VideoSourceToken",),
    "timg:GetStatus": ("VideoSourceToken",),
    "timg:Move": ("VideoSourceToken", "Focus"),
    "timg:Stop": ("VideoSourceToken",),
}
# Some presets are commands. Hikvision's 94 reboots the camera and its 95 opens the menu, in any language.
COMMAND_TOKEN = re.compile(r"\D*0*9[45]")
COMMAND_NAME = re.compile(r"\b(?:reboot|restart|reset|factory defaults?|osd menu)\b", re.IGNORECASE)
SAFE_PRESET_TOKENS = {str(number) for number in range(1, 33)}  # vendors' commands use higher numbers
STRIPPED_ELEMENTS = ("tt:AuxiliaryCommands", "tt:SupportedPresetTour")  # or recorders would show controls for them
ALLOWED_ATTRIBUTES = ("x", "y", "space")


def _sanitize_argument(original: Element) -> Element:
    """Copies only ONVIF's data types, so that no other operation can be embedded in an argument."""
    copy = etree.Element(
        original.tag, {name: original.attrib[name] for name in ALLOWED_ATTRIBUTES if name in original.attrib}
    )
    copy.text = (original.text or "").strip() or None
    copy.extend(map(_sanitize_argument, find_elements(original, "tt:*")))
    return copy


def _translate_operation(call: Call, description: CameraDescription) -> Element:
    name = get_qualified_name(call.operation)
    prefix = name.partition(":")[0]
    translated = build_element(name)
    for argument in FORWARDED_OPERATIONS[name]:
        if argument == "ProfileToken":
            call.get_profile_token()
            translated.append(build_element(f"{prefix}:{argument}", description.profile))
        elif argument == "VideoSourceToken":
            if (token := call.get_argument(argument)) != VIDEO_SOURCE:
                raise soap.create_argument_fault(f"Unknown VideoSourceToken {token[:64]!r}.", "ter:NoSource")
            translated.append(build_element(f"{prefix}:{argument}", description.source))
        elif (argument_element := find_element(call.operation, f"{prefix}:{argument}")) is not None:
            translated.append(_sanitize_argument(argument_element))
    return translated


async def _fetch_position_presets(link: CameraLink, description: CameraDescription) -> list[Element]:
    """Returns the presets that are positions, and records in `link.presets` which tokens may be used."""
    response = await link.forward_operation(
        build_element("tptz:GetPresets", build_element("tptz:ProfileToken", description.profile))
    )
    presets = {preset.get("token", ""): preset for preset in find_elements(response, "tptz:Preset")}
    link.presets = {
        token: not (COMMAND_TOKEN.fullmatch(token) or COMMAND_NAME.search(find_text(preset, "tt:Name")))
        for token, preset in presets.items()
    }
    return [preset for token, preset in presets.items() if link.presets[token]]


async def _check_preset(call: Call, link: CameraLink, description: CameraDescription) -> None:
    """An unlisted preset may be a command. The exception is storing under a low number, as recorders do."""
    token = call.get_argument("PresetToken")
    is_storing = get_qualified_name(call.operation) == "tptz:SetPreset"
    if is_storing and not token:
        return
    if not link.presets.get(token):
        await _fetch_position_presets(link, description)
    if not link.presets.get(token, is_storing and token in SAFE_PRESET_TOKENS):
        raise soap.create_argument_fault(f"Unknown PresetToken {token[:64]!r}.", "ter:NoToken")


@operations(*FORWARDED_OPERATIONS)
async def _forward_call(call: Call) -> Content:
    device = call.device
    name = get_qualified_name(call.operation)
    if (link := device.link) is None:
        raise soap.create_unsupported_fault(
            f"{get_local_name(call.operation)} needs the real camera. Set cameras.{device.name}.onvif.camera."
        )
    description = await link.require_service(name.partition(":")[0])
    operation = _translate_operation(call, description)
    if name == "tptz:GetPresets":
        return await _fetch_position_presets(link, description)
    if "PresetToken" in FORWARDED_OPERATIONS[name]:
        await _check_preset(call, link, description)
    with device.motion.track_command(operation):
        response = await link.forward_operation(operation)
    etree.strip_elements(response, *map(to_lxml_tag, STRIPPED_ELEMENTS))
    return list(response)
