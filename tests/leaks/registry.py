"""Each cases_*.py file in this folder registers how its handle classes are opened and used."""

CASES = {}


def leak_case(*classes):
    """Marks a function that opens these classes. Its parameters are fixtures and `stack`, an ExitStack.

    It enters on `stack` whatever a user would have to close.
    """

    def register(function):
        CASES[f"{function.__module__.rpartition('cases_')[2]}-{function.__name__}"] = function, classes
        return function

    return register
