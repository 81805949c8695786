"""The reference study, rerun: its cases and figures, the measurements, and the page that shows them."""
