import peewee as pw

from autopilot.models.database import Table
from autopilot.models.fields import TimeField


class FormSubmission(Table):
    """A form post that took effect on the board, with the response for a repetition of it."""

    digest = pw.TextField()  # of the route, the form's token and its content
    message = pw.TextField()
    page = pw.TextField()
    expires_at = TimeField()

    class Meta:
        table_name = "form_submission"
