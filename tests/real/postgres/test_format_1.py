from tests.journal.test_format_1 import FOLDER, opens_whole_and_goes_on
from tests.real.postgres.server import execute


def test_a_dump_from_the_first_release(server):
    url = server.new_database()
    execute(url, (FOLDER / "jobs.sql").read_text())
    opens_whole_and_goes_on(url)
