"""DICOM files. Section numbers refer to the standard's part 3 unless they name another."""

import logging

from pydicom import config

# Scanners break the rules on values all the time, and pydicom's complaints quote the values.
config.settings.reading_validation_mode = config.IGNORE
logging.getLogger("pydicom").disabled = True
logging.getLogger("pydicom").propagate = False
