"""Downloads a model's weights and settings from the Hugging Face Hub, and none of its code."""

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from job import Job, Refusal, tell


def run(job: Job) -> None:
    """Downloads the model `OWNER/NAME[@REVISION]` that the job names, and tells jdeploy its folder."""
    name, _, revision = job.source.partition("@")
    try:
        folder = snapshot_download(
            name,
            revision=revision or None,
            allow_patterns=["*.json", "*.safetensors", "*.txt", "*.model"],
            ignore_patterns=["*/*"],
        )
    except (OSError, HFValidationError) as cause:
        reason = " ".join(str(cause).split())
        hint = "check the name; a private or gated model needs `hf auth login` first"
        raise Refusal("unavailable", f"the hub does not give it: {reason}", hint) from cause
    tell(folder=folder)
