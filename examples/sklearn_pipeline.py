"""Cross-validates a linear classifier on rule embeddings. Each fold learns its rules anew, without the labels."""

from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from hstorch.images.demo import demo_categories
from hstorch.sklearn import RuleEmbedder

demo = demo_categories(10, seed=0)
images, labels = demo.items, [name.split("/")[0] for name in demo.names]  # or a list of paths

pipeline = make_pipeline(RuleEmbedder(features="sift", settings={"iterations": 3}), LinearSVC())
accuracy = cross_val_score(pipeline, images, labels, cv=2).mean()
print(f"cross-validated accuracy: {accuracy:.0%}")
