"""Remove the copies of replaced data that belong to the package as a whole, and report it."""

from sheetml.errors import SheetmlError
from sheetml.formatting import format_truncated_list
from sheetml.xlsx.package import PACKAGE_ROOT
from sheetml.xlsx.reader.document import Document
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.writer.stale_data.images import blank_cell_pictures

_MAX_LISTED_CELLS = 5


def check_data_model(workbook_part: WorkbookPart, changes: DataChanges) -> None:
    """Reject the removal of rows that Power Pivot has copied, as only Excel can edit that copy."""
    package, part_name = workbook_part.package, workbook_part.part_name
    if not changes.has_removed_rows or not package.find_related_parts(part_name, "powerPivotData"):
        return
    for part in package.find_related_parts(part_name, "connections"):
        for source in package.read_xml(part).iter("{*}rangePr"):
            name = source.get("sourceName", "")
            if changes.is_source_stale(name):
                areas = changes.find_areas(name, None)
                raise SheetmlError(
                    f"The workbook's Data Model holds a copy of {areas[0] if areas else name}, "
                    "from which sheetml cannot remove the replaced rows.",
                    "Delete that connection in Excel (Data > Queries & Connections), or paste the "
                    "new rows there and choose Refresh All. Nothing was written.",
                )


def purge_package(
    document: Document, workbook_part: WorkbookPart, changes: DataChanges
) -> list[str]:
    """Remove the stale parts, and return warnings about all user content that was removed.

    The worksheets must already have been written.
    """
    package, part_name = workbook_part.package, workbook_part.part_name
    warnings = []
    package.remove_related_parts(PACKAGE_ROOT, "thumbnail")
    # It lists the cells and last values of RTD and cube functions. Excel rebuilds it.
    package.remove_related_parts(part_name, "volatileDependencies")
    blank_cell_pictures(document, workbook_part)
    if changes.has_removed_rows and package.find_related_parts(part_name, "revisionHeaders"):
        for kind in ("revisionHeaders", "usernames"):
            package.remove_related_parts(part_name, kind)
        warnings.append(
            "The change history of this shared workbook held replaced rows, and was removed. "
            "Share the workbook again in Excel to track changes."
        )
    if changes.dropped_annotations:
        addresses = list(map(str, sorted(set(changes.dropped_annotations))))
        locations = format_truncated_list(addresses, _MAX_LISTED_CELLS)
        warnings.append(
            f"The notes, links or scenario values at {locations} were removed with the replaced "
            "rows."
        )
    if changes.dropped_label_count:
        warnings.append("The labels typed on the chart points of the replaced rows were removed.")
    return warnings
