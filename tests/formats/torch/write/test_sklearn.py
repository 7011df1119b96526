"""Fitted scikit-learn models, as skl2onnx writes them."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from support import assert_passes_ruff, check, floats

pytestmark = pytest.mark.filterwarnings("ignore")

X, UNSEEN = floats(120, 5), floats(200, 5)
VALUES = X[:, 0] * X[:, 1] + X[:, 2]
TWO = (VALUES > 0).astype(np.int64)
THREE = np.array(["low", "mid", "top"])[np.digitize(VALUES, [-0.5, 0.5])]


def with_gaps(x):
    return np.where(floats(*x.shape, seed=9) > 1, np.float32("nan"), x)


def classifiers():
    return [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(10, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
        make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        svm.LinearSVC(random_state=0),
        svm.SVC(probability=True, random_state=0),
        svm.SVC(kernel="poly"),
    ]


MODELS = [
    *((model, target) for target in (TWO, THREE) for model in classifiers()),
    (ensemble.AdaBoostClassifier(n_estimators=3, random_state=0), THREE),
    (OneVsRestClassifier(linear_model.LogisticRegression()), THREE),
    (make_pipeline(preprocessing.Binarizer(), naive_bayes.BernoulliNB()), THREE),
    (neural_network.MLPClassifier((4,), max_iter=5, random_state=0), TWO),
    (neighbors.KNeighborsClassifier(), TWO),
    (ensemble.ExtraTreesRegressor(5, random_state=0), np.stack([VALUES, -VALUES], 1)),
    (ensemble.GradientBoostingRegressor(n_estimators=5, random_state=0), VALUES),
    (ensemble.IsolationForest(n_estimators=2, random_state=0), None),
    (make_pipeline(preprocessing.Normalizer(), preprocessing.RobustScaler(), PCA(3), linear_model.Ridge()), VALUES),
    (make_pipeline(SelectKBest(k=2), preprocessing.MinMaxScaler(), svm.SVR()), TWO),
    (svm.OneClassSVM(), None),
]


@pytest.mark.parametrize(("model", "target"), MODELS, ids=lambda each: type(each).__name__)
def test_predicts_as_onnxruntime(model, target, tmp_path):
    # A dict of one row's margins can be near zero throughout, which leaves no scale to compare them by.
    options = {"zipmap": False} if isinstance(model, svm.SVC) else None
    converted = to_onnx(model.fit(X, target), X[:1], options=options, target_opset={"": 21, "ai.onnx.ml": 3})
    check(converted, tmp_path, [UNSEEN], [UNSEEN[:1]])


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(SimpleImputer(), linear_model.LinearRegression()),
        ensemble.RandomForestRegressor(5, random_state=0),
    ],
)
def test_missing_values(model, tmp_path):
    check(to_onnx(model.fit(with_gaps(X), VALUES), X[:1]), tmp_path, [with_gaps(UNSEEN)])


def test_categories(tmp_path):
    rng = np.random.default_rng(0)
    table = rng.choice(["a", "b", "c"], (120, 3)).astype(object)
    encoders = make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [0, 1]), (preprocessing.OrdinalEncoder(), [2])
    )
    model = make_pipeline(encoders, linear_model.LogisticRegression()).fit(table, THREE)
    table[::3, 0] = "unseen"
    converted = to_onnx(model, initial_types=[("table", StringTensorType([None, 3]))])
    assert_passes_ruff(check(converted, tmp_path, [table]))


def test_dicts(tmp_path):
    rows = [dict(zip("abcde", row.tolist(), strict=True)) for row in X]
    model = make_pipeline(DictVectorizer(sparse=False), linear_model.Ridge()).fit(rows, VALUES)
    types = [("row", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    check(to_onnx(model, initial_types=types), tmp_path, [rows[0]], [{"b": 2.0, "z": 1.0}])


@pytest.mark.parametrize("vectorizer", [CountVectorizer(), TfidfVectorizer(ngram_range=(1, 2))])
def test_texts(vectorizer, tmp_path):
    rng = np.random.default_rng(0)
    words = ["The", "cat", "sat,", "on", "a", "MAT.", "dog", "café"]
    documents = np.array([" ".join(rng.choice(words, rng.integers(1, 9))) for _ in range(140)], object)
    model = make_pipeline(vectorizer, linear_model.LogisticRegression()).fit(documents[:120], THREE)
    options = {id(vectorizer): {"locale": "C.UTF-8"}}
    converted = to_onnx(model, initial_types=[("text", StringTensorType([None, 1]))], options=options)
    assert_passes_ruff(check(converted, tmp_path, [documents[120:, None]]))
