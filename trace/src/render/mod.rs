//! Writes a [`Document`](crate::document::Document) as Markdown, CSV or a workbook.
