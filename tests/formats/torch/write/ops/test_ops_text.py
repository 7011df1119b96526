"""Operators on the text of strings."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper
from support import Case, assert_passes_ruff, assert_same, check, convert, ints, run_module


def texts(*values):
    return np.array(values, object)


def normalizer(x, locale="C.UTF-8", **attributes):
    return Case("StringNormalizer", [x], {"locale": locale, **attributes})


def tokenizer(x, **attributes):
    return Case("Tokenizer", [x], {"mark": 0, "mincharnum": 1, "pad_value": "#", **attributes}, 1, 1, "com.microsoft")


def tfidf(x, mode="TF", lengths=(1, 3), skips=0, **attributes):
    pool = [0, 1, 3, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 1]
    lists = {
        "ngram_counts": [0, 3, 9],
        "ngram_indexes": [8, 0, 1, 3, 2, 4, 6, 5],
        "weights": [0.5 + i for i in range(8)],
        **({"pool_strings": list(map(str, pool))} if x.dtype == object else {"pool_int64s": pool}),
    }
    settings = {"mode": mode, "min_gram_length": lengths[0], "max_gram_length": lengths[1], "max_skip_count": skips}
    return Case("TfIdfVectorizer", [x], lists | settings | attributes)


TOKENS = np.random.default_rng(0).choice([0, 1, 1, 2, 3, 9], (4, 30))
WORDS = texts("Straße", "İΣΑΣ", "ÉA", "", "ᾀǆ", "the")
SENTENCES = texts("The cat, the hat; a b", "", "ab abab é-x_1", " ;")

CASES = [
    Case("StringConcat", [texts(["a"], ["é"]), texts("", "'\"\n")]),
    Case("StringConcat", [np.array("a", object), np.array("b", object)]),
    Case("StringSplit", [texts([" a  b c ", ""], ["  ", "d"])], outputs=2),
    Case("StringSplit", [texts(" a  b  c ", "a ")], {"maxsplit": 1}, 2),
    Case("StringSplit", [texts("a--b----", "", "-")], {"delimiter": "--"}, 2),
    Case("StringSplit", [texts("a,b,c", ",")], {"delimiter": ",", "maxsplit": 1}, 2),
    *(normalizer(WORDS, case_change_action=case, stopwords=["éa", "THE"]) for case in ("NONE", "LOWER", "UPPER")),
    normalizer(WORDS[None], "C", case_change_action="UPPER", stopwords=["éa", "THE"]),
    normalizer(texts(["a", "a"]), stopwords=["a"], is_case_sensitive=1),
    *(tfidf(TOKENS, mode, skips=2) for mode in ("TF", "IDF", "TFIDF")),
    *(tfidf(TOKENS.astype(str).astype(object), lengths=lengths, skips=1) for lengths in ((1, 1), (2, 2), (3, 3))),
    tfidf(TOKENS[0].astype(np.int32), skips=40, ngram_indexes=[0, 0, 1, 1, 2, 2, 3, 3]),
    tfidf(ints(1)),
    tokenizer(SENTENCES, tokenexp="[a-zA-Z0-9_]+"),
    tokenizer(SENTENCES.reshape(2, 2), tokenexp=r"\b\w\w+\b", mark=1),
    tokenizer(SENTENCES, tokenexp="a|ab|(ab)+?", mincharnum=2),
    tokenizer(SENTENCES, tokenexp="."),
    tokenizer(SENTENCES, separators=[" ", "[,;]|, t"], mincharnum=2),
    tokenizer(texts("", " "), separators=[" "], mark=1),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    needs_one_row = case.op == "StringNormalizer" and case.inputs[0].ndim == 2
    for form in ("inputs",) if needs_one_row else ("inputs", "free"):
        model, inputs = case.model(form)
        check(model, tmp_path, inputs)


def test_packages_pass_ruff(tmp_path):
    assert_passes_ruff(*(convert(case.model()[0], tmp_path) for case in {each.op: each for each in CASES}.values()))


def test_any_whitespace_splits(tmp_path):
    """As the specification says. ONNX Runtime splits only at spaces."""
    model, inputs = Case("StringSplit", [texts("\ta\nb ")], outputs=2).model()
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [texts(["a", "b"]), ints(2)])


ATOM_LIST = r"""a b k S é . \d \D \w \W \s \S \n \x41 \x{e9} \101 \. \Q.a\E [ab] [^a] []a] [a-] [^\W_] [\d-a]
[[:alpha:]] [[:^space:]] [[:punct:]é] [a&&b] [[a] { a{,2} ] (a|b) (?:ab|) (?i:k) (?i:[^s]) (?s:.) (?P<n>a?)"""
ATOMS = ATOM_LIST.split()
ASSERTIONS = ["^", "$", r"\A", r"\z", r"\b", "(?m:^)", "(?m:$)", "(?s)", "|"]
REPEATS = ["", "", "", "*", "+", "?", "*?", "{2}", "{1,}", "{0,2}"]


def test_random_patterns_match_as_in_re2(tmp_path):
    rng = random.Random(0)
    letters = "aaabbkKsSA1_ .-&[]{\n\v\u212a\u017f\u0663é"
    samples = texts(*("".join(rng.choices(letters, k=rng.randrange(4))) for _ in range(600)), "a{,2}")

    def piece():
        return rng.choice(ASSERTIONS) if rng.random() < 0.2 else rng.choice(ATOMS) + rng.choice(REPEATS)

    patterns = [*ATOMS, r"\B", r"a\Bb", r"(?i)s|K", *("".join(piece() for _ in range(3)) for _ in range(300))]
    model, inputs = Case("RegexFullMatch", [samples], {"pattern": "a"}).model()
    for i, pattern in enumerate(each for each in patterns if each.count("<n>") < 2):
        model.graph.node.append(helper.make_node("RegexFullMatch", ["in0"], [f"y{i}"], pattern=pattern))
        model.graph.output.append(onnx.ValueInfoProto(name=f"y{i}"))
    check(model, tmp_path, inputs)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        *(
            (Case("RegexFullMatch", [WORDS], {"pattern": pattern}), "its pattern")
            for pattern in (
                r"\pL",
                "(?i)é",
                "(?=a)",
                r"(a)\1",
                "a**",
                "(a",
                "a)",
                "[a",
                "[b-a]",
                "a{2,1}",
                "\\",
                "(" * 999,
            )
        ),
        (normalizer(WORDS, "tr_TR.UTF-8"), "locale"),
        (tokenizer(SENTENCES, tokenexp=r"(a|ab)\b"), "longest match"),
        (tfidf(TOKENS, ngram_counts=[0, 2, 9]), "ngram_counts"),
        (tfidf(TOKENS, ngram_counts=[0, 99]), "ngram_counts"),
    ],
    ids=str,
)
def test_refuses(case, reason, tmp_path):
    with pytest.raises(NotImplementedError, match=reason):
        convert(case.model()[0], tmp_path)
