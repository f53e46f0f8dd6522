"""The paths and tokens that recorders store. They must never change."""

from undome.config.schema import DEVICE_PATH
from undome.relay.messages import MAIN, SUB

SERVICE_PATHS = {
    "tds": DEVICE_PATH,
    "trt": "/onvif/media_service",
    "tr2": "/onvif/media2_service",
    "tev": "/onvif/event_service",
    "tptz": "/onvif/ptz_service",
    "timg": "/onvif/imaging_service",
}
# A token follows each of these two prefixes.
SNAPSHOT_PATH = "/onvif/snapshot/"
SUBSCRIPTION_PATH = "/onvif/subscription/"

MAIN_PROFILE = "main"
PROFILE_STREAMS = {MAIN_PROFILE: MAIN, "sub": SUB}  # a profile's encoder uses the same token
VIDEO_SOURCE = "video"
VIDEO_SOURCE_CONFIGURATION = "video_configuration"
AUDIO_SOURCE = "audio"
AUDIO_SOURCE_CONFIGURATION = "audio_configuration"
AUDIO_ENCODER = "audio_encoder"
