from tests.handler.ownership import Ownership


class TestOnPostgres(Ownership):
    pass
