"""How to read a file: the flags that every reading command takes."""

import msgspec

from tfdialog.errors import InputError

ROLES = (
    "text",
    "label",
    "attribute",
    "dialog_id",
    "speaker",
    "order",
    "turns",
    "reply",
    "split",
    "id",
    "parent_id",
    "private",
)


class ReadOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to read data. Each field is the flag of the same name.

    Args:
        column: `ROLE=NAME` items, which give columns their roles. A blank name turns a role off.
            A dotted name reaches a nested field, and several `text` columns are joined.
        where: `COLUMN=VALUE` items. Only rows that match every column named are read.
        no_header: Whether the first row is data. Columns are then numbered from 1.
        no_quoting: Whether quotes are plain text, so that every line is a row.
        encoding: The encoding of text files, if it is not to be guessed.
        separator: The character between a table's cells, or `tab`, if it is not to be guessed.
        label_separator: The character between the labels of a cell that holds several.

    >>> ReadOptions(column=("text=Summary", "order="), separator="tab").roles()
    {'text': ['Summary'], 'order': ['']}
    """

    column: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    no_header: bool = False
    no_quoting: bool = False
    encoding: str = ""
    separator: str = ""
    label_separator: str = ""

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding {self.encoding}: there is no such encoding. "
                "Use a name such as utf-8, utf-16, windows-1251, gbk or shift-jis."
            ) from None
        if len(self.delimiter) > 1 or self.delimiter in ('"', "\r", "\n"):
            raise InputError(f"--separator {self.separator!r}: give one character, such as ';', or `tab`.")
        if len(self.label_separator) > 1:
            raise InputError(f"--label-separator {self.label_separator!r}: give one character, such as '|'.")
        self.filters()
        for role, names in self.roles().items():
            if role not in ROLES:
                raise InputError(f"--column {role}=...: the roles are {', '.join(ROLES)}.")
            if role not in ("text", "attribute") and len(set(names)) > 1:
                raise InputError(f"--column {role}=... is given twice; only `text` and `attribute` can be.")

    @property
    def delimiter(self) -> str:
        """The character that `separator` stands for, since a tab is hard to type."""
        return "\t" if self.separator.lower() in ("tab", r"\t") else self.separator

    def roles(self) -> dict[str, list[str]]:
        """The names given for each role. A blank name says that no column has the role."""
        return _pairs(self.column, "--column", "ROLE=NAME, such as text=message")

    def named_roles(self) -> list[tuple[str, str]]:
        """Each role that is given to a column, with that column's name."""
        return [(role, name) for role, names in self.roles().items() for name in names if name]

    def named_columns(self) -> set[str]:
        """Every column that a flag names, in lower case."""
        named = [name for names in self.all_roles().values() for name in names if name]
        return {name.lower() for name in (*named, *self.filters())}

    def filters(self) -> dict[str, list[str]]:
        """The values accepted in each column."""
        return _pairs(self.where, "--where", "COLUMN=VALUE, such as language=en")

    def recalled(self) -> dict[str, list[str]]:
        """The names that each role had in training. They count only where such a column is there."""
        return {}

    def all_roles(self) -> dict[str, list[str]]:
        """The names of each role, whether they are given now or recalled from training."""
        return self.recalled() | self.roles()

    def paths(self) -> list[str]:
        """The names in flags that may be dotted paths to nested fields."""
        named = (name for names in self.all_roles().values() for name in names)
        return [name for name in (*named, *self.filters()) if "." in name]

    def label_delimiter(self) -> str:
        """The `label_separator`, whether it is given now or recalled from training."""
        return self.label_separator

    def reads_subjects(self) -> bool:
        """Whether a subject is put before its body where no flag names the text."""
        return True

    def recalling(self, training: "ReadOptions", subjects: bool = True) -> "ReadOptions":
        """These options, with the columns that `training` names for the roles that they leave open.

        Without `subjects`, they are for a model that learned from bodies alone.
        """
        return _Recalling(**msgspec.structs.asdict(self), training=training, subjects=subjects)

    def over(self, defaults: "ReadOptions") -> "ReadOptions":
        """These options, and those of `defaults` that they do not replace."""
        given = self.roles()
        kept = tuple(item for item in defaults.column if item.partition("=")[0] not in given)
        return ReadOptions(
            kept + tuple(self.column),
            (*defaults.where, *self.where),
            self.no_header or defaults.no_header,
            self.no_quoting or defaults.no_quoting,
            self.encoding or defaults.encoding,
            self.separator or defaults.separator,
            self.label_separator or defaults.label_separator,
        )


class _Recalling(ReadOptions, frozen=True):
    """Options for later data, which also hold those that the model was trained with."""

    training: ReadOptions = msgspec.field(default_factory=ReadOptions)
    subjects: bool = True

    def label_delimiter(self) -> str:
        return self.label_separator or self.training.label_separator

    def reads_subjects(self) -> bool:
        return self.subjects

    def recalled(self) -> dict[str, list[str]]:
        given = self.roles()
        taken = {name for role, names in given.items() if role != "attribute" for name in names}
        earlier = self.training.roles().items()
        return {role: names for role, names in earlier if role not in given and names[0] not in {"", *taken}}


def _pairs(items: tuple[str, ...], flag: str, form: str) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals or not name.strip():
            raise InputError(f"{flag} {item}: write it as {form}.")
        pairs.setdefault(name.strip().lower(), []).append(value.strip())
    return pairs


NO_OPTIONS = ReadOptions()
