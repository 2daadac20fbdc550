"""Finds the words of a command that are secret because of the words before them."""

import re
from collections.abc import Iterator, Sequence

from fleetprof.common.masking.names import Secrecy, may_name_a_part, secrecy, words_of
from fleetprof.common.masking.patterns import compile_pattern
from fleetprof.common.masking.random_strings import MASK

_FLAG = compile_pattern(r"--?(?:\d+[_.-]?|_)?[A-Za-z][\w.-]*")
_NAME = compile_pattern(r"[A-Za-z][\w.-]*")
_SWITCH = compile_pattern(r"true|false|none|null|yes|no|on|off|[01]|''|\"\"", re.IGNORECASE)
_NUMBER = compile_pattern(r"-?\d{1,7}(?:\.\d+)?[kKmMsh]?")
_KEY_FILE = compile_pattern(r"[\w./~-]+\.(?:pem|key|crt|json|p12|pub)|/(?:etc|run|var|home|root)/[\w./-]+")
_PORTS = compile_pattern(r"(?:[\d.]{7,15}:)?\d{1,5}(?:[:,-]\d{1,5})*(?:/tcp|/udp)?")
_PATH = compile_pattern(
    r"(?:\.{0,2}|~)/[a-z_.][\w./-]*|[\w./-]+\.(?:py|sh|ya?ml|json|toml|ini|cfg|conf|txt|csv|pid)"
)
_URL = compile_pattern(r"['\"]?[a-z][\w+]*://.*")
# Flags that usually take no value.
_SWITCH_NAME = compile_pattern(r"--?(?:no|ask|skip|enable|disable|without)[-_]")
_SHORT_FLAG = compile_pattern(r"-[A-Za-z]{1,3}")
_LIKE_PASSWORD = compile_pattern(r"(?=.*[\d!@#$%^&*])(?!['\"]?[<\[]).{6,}")
_PROCESS_KEY = compile_pattern(r"['\"]?[0-9a-f-]+(?:\.\d+)+['\"]?")
# Words that can follow a secret without being a second secret: a path, a module, an address, a setting or a
# count.
_OPERAND = compile_pattern(
    rf"{_PATH.pattern}|[a-z_]\w*(?:[.:][a-z_]\w*)+(?:\(\))?|\w+://.*|[\w.]+=[^=].*|python[\d.]*|[|&;<>]+|\(?\d{{1,5}}\)?"
)
_SUBCOMMAND = compile_pattern(r"[a-z]{1,12}(?:[-_][a-z]{1,12})?")
_TAKES_SEVERAL = compile_pattern(r"(?:[^s]s|auth|login)$", re.IGNORECASE)
_UNLIKE_PROSE = compile_pattern(r"['\"].+|(?=.*[A-Za-z])(?=.*\d)[^(`]{6,}")
_USER_FLAG = compile_pattern(r"-[a-zA-Z]{0,4}u|-[UaE]|--(?:[a-z]+-)?(?:user|username|userpwd|cert)")
_USER_AND_PASSWORD = compile_pattern(r"['\"]?[\w.@\\+-]*+[:%,](?!//|\d{1,5}$)(?=.)")
_ATTACHED_USER = compile_pattern(r"-[uU](?=\w)|--(?:[a-z]+-)?user(?:name)?=")
# Long flags with one dash, which are not `-p` and a password.
_NAMED_FLAG_WITH_P = compile_pattern(r"-p(?:ass(?:word|wd|in|out)?|wd?)(?:=|$)")
_LONG_FLAG_WITH_P = compile_pattern(
    r"-p(?:[a-z]{1,2}|(?:ort|ath|id|rint|recision|refix|roject|rofile|thread|lugin|reset|ix|ool|roc|roxy|rune|erm|ipe|"
    r"arallel|ython|ass|rogress|rotocol|edantic)[a-z_-]*0?(?:=.*)?)"
)
# Short flags that take a password in these programs, whatever the value looks like.
_PASSWORD_FLAGS = {
    "-p": r"mysql\w*|mariadb[\w-]*|sshpass|mongo\w*|login|cqlsh|7z|beeline",
    "-P": r"sqlcmd|bcp|mosquitto_[ps]ub|ipmitool|zip|unzip",
    "-a": r"(?:redis|valkey)-(?:cli|benchmark)",
    "-w": r"ldap\w+",
    "-k": r"openssl",
}
_PROGRAM = compile_pattern("|".join(f"(?P<{flag[1]}>{names})" for flag, names in _PASSWORD_FLAGS.items()))
_P_IS_NO_PASSWORD = {"pytest", "mkdir", "srun", "sbatch", "salloc", "compose", "docker-compose", "cp", "psql"}
# After these, `BY` is followed by columns, and not by a password.
_SQL_CLAUSES = ("ORDER", "GROUP", "PARTITION")


def is_harmless(name: str, value: str) -> bool:
    """For the value of a secret name. One that is masked already stays, so that masking twice is safe."""
    value = value.rstrip("`),.}")
    if not value or _SWITCH.fullmatch(value) or value.strip("'\"") == MASK:
        return True
    if name in ("PWD", "OLDPWD") and value.startswith("/"):
        return True
    if secrecy(name) == Secrecy.UNLIKELY:
        return not is_like_password(value) or bool(_PROCESS_KEY.fullmatch(value))
    if _SWITCH_NAME.match(name) and (_SHORT_FLAG.fullmatch(value) or _is_file(value)):
        return True
    if _URL.fullmatch(value) and (may_name_a_part(name) or words_of(name).endswith("proxy-pass")):
        return True
    if may_name_a_part(name) and _PATH.fullmatch(value):
        return True
    if secrecy(name) == Secrecy.UNLESS_NUMBER and _NUMBER.fullmatch(value):
        return True
    return name.lower().endswith(("key", "credentials")) and bool(_KEY_FILE.fullmatch(value))


def is_like_password(value: str) -> bool:
    return bool(_LIKE_PASSWORD.match(value))


def secret_words(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yields each secret word's index, and how many characters at its start may be shown."""
    password_flags: set[str] = set()
    guesses_p = True
    # The last secret flag, while more values of it may follow.
    open_flag = ""
    for index, word in enumerate(words):
        previous = words[index - 1] if index else ""
        if previous == "BY" and index > 1 and words[index - 2].upper().endswith(_SQL_CLAUSES):
            previous = ""
        follows_flag = bool(_FLAG.fullmatch(previous))
        if follows_flag and secrecy(previous) and not word.startswith("--"):
            open_flag = previous if word == MASK or not is_harmless(previous, word) else ""
            if open_flag:
                yield index, 0
        elif open_flag and _is_further_value(open_flag, word):
            yield index, 0
        else:
            open_flag = ""
            if (shown := _shown_length(previous, word, password_flags, guesses_p)) is not None:
                if not word.startswith(MASK, shown):
                    yield index, shown
                continue
            program = word.rpartition("/")[2]
            guesses_p = guesses_p and program not in _P_IS_NO_PASSWORD
            if found := _PROGRAM.fullmatch(program):
                password_flags.add(f"-{found.lastgroup}")


def _is_further_value(flag: str, word: str) -> bool:
    if secrecy(flag) == Secrecy.UNLIKELY:
        return False
    if word.startswith(("-", MASK)) or _OPERAND.fullmatch(word.rstrip("`),.…")):
        return False
    return bool(_TAKES_SEVERAL.search(flag)) or not _SUBCOMMAND.fullmatch(word.rstrip("`),.…"))


def _shown_length(previous: str, word: str, password_flags: set[str], guesses_p: bool) -> int | None:
    """For secrets that no long flag names. None if the word has none."""
    if word.startswith("-"):
        if (flag := _ATTACHED_USER.match(word)) and (user := _USER_AND_PASSWORD.match(word, flag.end())):
            return user.end()
        is_guessed = guesses_p and word.startswith("-p") and not _is_port_or_path(word[2:])
        is_attached = word[:2] in password_flags or (is_guessed and not _LONG_FLAG_WITH_P.fullmatch(word))
        return 2 if is_attached and word[2:] and not _NAMED_FLAG_WITH_P.match(word) else None
    if previous in password_flags or (previous == "-p" and guesses_p and not _is_port_or_path(word)):
        return 0
    if _USER_FLAG.fullmatch(previous) and (user := _USER_AND_PASSWORD.match(word)):
        return user.end()
    # As in `config set requirepass hunter2`, and in SQL.
    name = previous.rpartition("/")[2]
    is_named = previous == "BY" or (_NAME.fullmatch(name) and secrecy(name) == Secrecy.STRONG)
    if (is_named or previous == "AUTH") and _UNLIKE_PROSE.fullmatch(word) and not _OPERAND.fullmatch(word):
        return 0
    return None


def _is_file(word: str) -> bool:
    return "." in word and bool(_PATH.fullmatch(word))


def _is_port_or_path(word: str) -> bool:
    word = word.rstrip("`),.…")
    return not word or bool(_PORTS.fullmatch(word) or _PATH.fullmatch(word))
