"""What chat models and taggers share when they read turns with a frozen encoder."""

from pathlib import Path
from typing import Any

from tfdialog.errors import InputError
from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.pipeline.kind import Data, Kind, S
from tfdialog.reports.blocks import Findings


class FrozenEncoderKind(Kind[S]):
    """A kind whose model has `pretrained` and `turn_vectors`."""

    _given: PretrainedEncoder | None = None

    def load_pretrained(self, data: Data) -> None:
        self._given = PretrainedEncoder.from_name(data.encoder) if data.encoder else None

    def encoder(self, previous: Any) -> PretrainedEncoder | None:
        """That of `--encoder`, or else that of the model that training starts from."""
        kept = previous.pretrained if previous else None
        if kept and self._given and not self._given.source.continues(kept.source):
            raise InputError(
                f"The model that training starts from reads another encoder, {kept.source.name} "
                f"at revision {kept.source.revision[:8]}. Leave out --encoder to keep it."
            )
        return kept or self._given

    def complete(
        self, model: Any, data: Data, previous: Path | None, out_of_fold: Path
    ) -> tuple[Any, Findings]:
        if not model.pretrained:
            return model, Findings()
        source = model.pretrained.source
        stated = {"encoder_revision": source.revision, "encoder_licence": source.licence}
        return model, Findings({"encoder": source.name, **stated})
