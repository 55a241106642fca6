"""Reading, checking and writing data. Nothing here imports TensorFlow."""

from tfdialog.data.corpus import Corpus, open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.preparation.computed import COMPUTED, Computed, fit_computed
from tfdialog.data.preparation.keys import pair_key
from tfdialog.data.preparation.labels import OTHER, fold_rare, merge_speakers, relabel
from tfdialog.data.preparation.profiling import Profile, SplitProfile, profile
from tfdialog.data.preparation.splitting import split
from tfdialog.data.records import LABEL, RATING, Dialog, Shape, Turn, dialog_json
from tfdialog.data.sheets.writing import check_sheet_path, fresh_names, write_sheet
from tfdialog.data.sources.in_memory import as_json_lines
from tfdialog.data.sources.split_names import SPLITS
from tfdialog.data.storage.dialog_files import DialogFile, write_dialogs
from tfdialog.data.tables.rows import Row, Rows, read_rows, read_table

__all__ = [
    "COMPUTED",
    "LABEL",
    "OTHER",
    "RATING",
    "SPLITS",
    "Computed",
    "Corpus",
    "Dialog",
    "DialogFile",
    "Profile",
    "ReadOptions",
    "Row",
    "Rows",
    "Shape",
    "SplitProfile",
    "Turn",
    "as_json_lines",
    "check_sheet_path",
    "dialog_json",
    "fit_computed",
    "fold_rare",
    "fresh_names",
    "merge_speakers",
    "open_corpus",
    "pair_key",
    "profile",
    "read_rows",
    "read_table",
    "relabel",
    "split",
    "write_dialogs",
    "write_sheet",
]
