"""Why a form has no optimum. A solver's claim only starts the search: the reason is checked."""
