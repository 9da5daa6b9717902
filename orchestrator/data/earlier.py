"""Studies of release 0.1.0, which listed some folders and decoded some files wrongly."""

import pandas as pd

from orchestrator.data.dataset import Dataset
from orchestrator.data.decode import UnreadableImageError, decode
from orchestrator.data.folders import LINK
from orchestrator.data.listing import READER, Listing
from orchestrator.data.scan import digest, in_threads, pixel_digest
from orchestrator.errors import InputError, bullets
from orchestrator.storage import Location
from orchestrator.text import count

ALWAYS_8_BITS = r"(JPEG|BMP|GIF|WEBP) .*|(PNG|TIFF) (1|L|P)"
MEND = (
    "Its report can still be read, but nothing can be added to it. Run the sweep again, and give "
    "--out a new folder."
)


def _is_earlier(images: pd.DataFrame) -> bool:
    """The column `reader` is absent from such a study, and 1 once its pixels have been checked."""
    return "reader" not in images or images.reader.iloc[0] < READER


def doubtful(images: pd.DataFrame) -> pd.DataFrame:
    """The stored images that may decode differently now."""
    deep = ~images.encoding.str.fullmatch(ALWAYS_8_BITS)
    return images[deep & images.excluded.isna() & ("reader" not in images)]


def _was_misread(file: str, file_digest: str, pixels: str) -> bool:
    if not Location(file).entry() or digest(content := Location(file).read()) != file_digest:
        return False  # a change to the file is reported as that
    try:
        return pixel_digest(decode(content).image) != pixels
    except UnreadableImageError:
        return True


def refuse_misread(study: Location, images: pd.DataFrame, listing: Listing) -> None:
    rows = doubtful(images).merge(listing.images[["image", "file"]], on="image")
    each = zip(rows.file, rows.file_digest, rows.digest, strict=True)
    verdicts = in_threads(lambda row: _was_misread(*row), each)
    if misread := [name for name, wrong in zip(rows.image, verdicts, strict=True) if wrong]:
        raise InputError(
            f"{study} was trained on {count(len(misread), 'image')} that release 0.1.0 decoded "
            f"wrongly. The files are the same, but now give other pixels. {MEND}{bullets(misread)}"
        )


def _differences(old: pd.DataFrame, new: pd.DataFrame, focus: str | None) -> list[str]:
    """Those that stored results cannot live with. A label may be renamed, unless in data.focus."""
    found = []
    renamed = new.label.groupby(old.label).transform("nunique").eq(1)
    renamed &= old.label.groupby(new.label).transform("nunique").eq(1) & ~new.label.isin(old.label)
    renamed &= new.label.str.casefold() != (focus or "").casefold()
    for name in old.index[(old.label != new.label) & ~renamed]:
        found.append(f"{name} was labelled {old.label[name]}, and is {new.label[name]}")
    used = old.excluded.isna()
    patients = new.named_patient.where(new.named_patient != old.named_patient)
    folds = old.fold[used].groupby(new.named_patient[used]).nunique()
    split = sorted(set(folds.index[folds > 1]) & set(patients.dropna()))
    return found + [f"patient {patient} is in several folds" for patient in split]


def list_as_then(
    study: Location, stored: Dataset, listing: Listing, focus: str | None = None
) -> None:
    """Sets `listing` back to what the study stored, as far as only the rules have changed."""
    if not _is_earlier(stored.images):
        return
    old, new = stored.images.set_index("image"), listing.images.set_index("image")
    both = old.index.intersection(new.index)
    # A file that could not be read then stays out, and so must not look mended.
    skipped = old.excluded[both].str.startswith("unreadable") & (old.bytes[both] == new.bytes[both])
    new.loc[both[skipped], "modified"] = old.modified[both[skipped]].to_numpy()
    if listing.notes:
        reasons = listing.exclusions.set_index("image").reason
        links = tuple(f"{name}/" for name in reasons.index[reasons == LINK])
        dropped = (
            f"{name} is left out: {reasons.get(name, 'it was read twice, through a link')}"
            for name in old.index.difference(new.index)
            if name in reasons.index or name.startswith(links)
        )
        if found := [*dropped, *_differences(old.loc[both], new.loc[both], focus)]:
            raise InputError(
                f"{study} was made by release 0.1.0, which read such data by other rules. Now: "
                f"{' '.join(listing.notes)} {MEND}{bullets(found)}"
            )
        new = new[new.index.isin(both) | ~new.index.isin(stored.exclusions.image)].copy()
        new.loc[both, ["label", "named_patient"]] = old.loc[both, ["label", "named_patient"]]
        new.loc[both[old.given_split[both].isna()], "given_split"] = None
    listing.images = new.reset_index()
