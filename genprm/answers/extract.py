"""Find a solution's final answer in its text."""

import re
from itertools import pairwise

from genprm.answers.values import as_number, last_value, plain_maths, value_in
from genprm.models.thinking import split_thinking, still_thinking

_CUE = re.compile(
    r"^(?:Step \d+:\s*+)?####(?!#)(?=[^\n]*+\s*+\Z|\s*+\$?-?[\d.,]++\s*$)|^A:|^#+ Answer\b"
    r"|\b(?:final answer|the answer|the correct (?:answer|option|choice))\b"
    r"[^\n.:=\d]{0,40}?(?:\bis\b|:)|^[^\w\n]{0,12}(?:(?:Exact|Short|My) )?Answer[^\w\n]{0,12}?:"
    r"|答案[\s*]{0,4}(?:[就应]?[是为為][:：]?|[:：])|答[:：]|答えは|답은|ответ\W{0,3}:"
    r"|\b(?:respuesta|réponse|resposta|risposta|antwort)(?: final[e]?)?(?: (?:es|est|é|è|ist|lautet)\b| ?:)",
    re.IGNORECASE | re.MULTILINE,
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*+(\{|(?<= )[^\s$]+)")
_BRACE = re.compile(r"\\.|[{}]")
_TAG = re.compile(r"<(/?)(?:final_)?answer>|<\|(?:begin|(end))_of_box\|>", re.IGNORECASE)  # the last are GLM's
_NO_ANSWER = re.compile(
    r"</s>|<eos>|<end_of_turn>|<[|｜][\w▁]{1,30}[|｜]>"
    r"|<<[-+*/().,\d ]{1,200}=-?[\d.,]{1,40}>>(?=[-$\d.])"  # GSM8K's copy of a sum
    r"|(?:^|(?<=[(,.;] )|(?<=[({<]))[ \t*#\"']{0,8}(?:my )?(?:confidence|certainty|置信度)(?! interval)"
    r"[^\d\n]{0,20}\s{0,4}[\d.]{1,8}(?: ?%|/\d+)?|\bI(?: am|'m) [\d.]{1,8}% (?:confident|sure|certain)",
    re.IGNORECASE | re.MULTILINE,
)
_FIELD = re.compile(  # of a reply in JSON, which a model's LaTeX often makes invalid
    r"""[{,]\s{0,40}["'](?:final[_ ]?)?(?:answer|result|答案)["']\s*+:\s*+"""
    r"""(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|\[([^\[\]]*+)\]|([^,}\n]++))""",
    re.IGNORECASE,
)
_NEXT_QUESTION = re.compile(
    r"^[#*\[ ]{0,8}(?:Question|Q|Problem)(?: \d+)?\**[:\]]|Human: |^User: .*\s{1,4}Assistant:|<\|endoftext\|>",
    re.MULTILINE,
)
_FINAL = re.compile(r"^####\s*+\$?-?\d|\\boxed|(?i:final answer|the answer is)|^A(?:nswer)?: \S+$", re.MULTILINE)
_DISPLAY = re.compile(r"\\\[(.*?)\\\]|\$\$(.*?)\$\$", re.DOTALL)
# What stands between the boxes of "x = [2] or x = [-3]".
_BETWEEN_ROOTS = re.compile(r"(?:\\text|\\q?quad|[\s$\\(){},]|or\b|and\b|\w(?:_\d)? ?=)*+")
_LONGEST = 600  # characters of a stated answer that are read, which keeps the time in proportion to the text
_MOST_BOXES = 8


def last_box(text: str) -> str | None:
    """None also if the last box is never closed: an earlier one may have been withdrawn."""
    boxes = list(_BOX.finditer(text))
    return _content(text, boxes[-1])[0] if boxes else None


def _content(text: str, box: re.Match[str]) -> tuple[str | None, int]:
    """What a box holds, and where it ends."""
    if box[1] != "{":
        return box[1], box.end()
    depth = 1
    for brace in _BRACE.finditer(text, box.end()):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[box.end() : brace.start()].strip(), brace.end()
    return None, len(text)


def _boxed(text: str) -> str | None:
    """The last box. Boxes that stand side by side, as an equation's roots do, are one answer."""
    answers = [last_box(text)]
    if not answers[0]:
        return None
    for later, earlier in pairwise(reversed(list(_BOX.finditer(text))[-_MOST_BOXES:])):
        content, end = _content(text, earlier)
        between = text[end : later.start()]
        if not _BETWEEN_ROOTS.fullmatch(between) or not re.search(r",|or|and", between):
            break
        answers.insert(0, content)
    return ", ".join(dict.fromkeys(filter(None, answers)))


def _reply(text: str) -> str:
    """What follows the thinking, up to where a base model goes on to a question of its own."""
    text = re.sub(r"\u00a0(?!\d{3})|(?<!\d)\u00a0", " ", text[split_thinking(text)[1] :])
    answered = _FINAL.search(text)
    if answered and (question := _NEXT_QUESTION.search(text, answered.end())):
        text = text[: question.start()]
    text = _TAG.sub(lambda tag: "</answer>" if tag[1] or tag[2] else "<answer>", text)
    return _NO_ANSWER.sub("", text)


def conclusion(text: str) -> str:
    """The part that may hold the answer: the reply, or what stands in its answer tags or its JSON field."""
    text = _reply(text)
    _, opened, tagged = text.rpartition("<answer>")
    is_marked = bool(opened) and "</answer>" in tagged
    if is_marked:
        text = tagged.partition("</answer>")[0].strip()
    fields = list(_FIELD.finditer(text))
    if fields and not _FINAL.search(text, fields[-1].end()) and not re.search(r"\d", text.rpartition("}")[2]):
        is_marked, text = True, "".join(filter(None, fields[-1].groups())).replace("\\\\", "\\").strip()
    if not is_marked or "\n" in text or _CUE.search(text) or re.match(r"[A-Z][a-z]+ [\w ]*\d", text):
        return text
    return f"Answer: {text}"


def is_cut_off(text: str) -> bool:
    """Whether it ends inside its thinking, its last box or its answer tags."""
    if still_thinking(text):
        return True
    if "box" not in text and not _TAG.search(text):
        return False
    text = conclusion(text)
    return (bool(_BOX.search(text)) and last_box(text) is None) or text.rfind("<answer>") > text.rfind("</answer>")


def reference_in(text: str) -> str:
    """A reference may be a worked solution, which states its answer or ends with it on a line of its own."""
    if "####" in text:
        return re.sub(r"(?<=\d),(?=\d{3})", "", text.rpartition("####")[2])
    work, _, last = text.strip().rpartition("\n")
    if " " in work and as_number(last) is not None:
        return last
    return (final_answer(text) if " " in text and stated_answer(text) else None) or text


def after_last_cue(text: str) -> str | None:
    """The line, or the displayed formula, after the last cue such as "The answer is"."""
    for cue in reversed(list(_CUE.finditer(text))):
        rest = text[cue.end() : cue.end() + _LONGEST].lstrip(" *:：\n")
        display = _DISPLAY.match(rest)
        if display:
            rest = " ".join((display[1] or display[2] or "").split())
        if rest:
            return re.sub(r"\*\*|\.? I hope.*", "", rest.splitlines()[0]).strip().rstrip(".。")
    return None


def stated_answer(text: str) -> str | None:
    """The last box or, with none, what follows the last cue."""
    if is_cut_off(text):
        return None
    text = conclusion(text)
    return _boxed(text) or after_last_cue(text)


def answer_start(text: str) -> int:
    """Where the final answer begins to be stated; the end of the text if it never is."""
    cues = list(_CUE.finditer(text)) or list(re.finditer(r"\${0,2}\\boxed", text))
    return cues[-1].start() if cues else len(text)


def final_answer(text: str) -> str | None:
    """The stated answer, without a unit or sentence around its value; with none stated, the last value."""
    if is_cut_off(text):
        return None
    text = conclusion(text)
    boxed = _boxed(text)
    if boxed:
        return plain_maths(boxed)
    phrase = after_last_cue(text)
    return last_value(text) if phrase is None else value_in(phrase)


def answer_key(text: str) -> str | None:
    """Equal for solutions that end in the same answer; used for voting."""
    answer = final_answer(text)
    if answer is None:
        return None
    number = as_number(answer)
    return re.sub(r"\s|\$|\\left|\\right|(?<=\\)[dt](?=frac)", "", answer).casefold() if number is None else str(number)
