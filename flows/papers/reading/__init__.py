"""Reading papers: PDFs, Markdown notes, and the repositories that they link."""
