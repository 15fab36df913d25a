"""The default model, `open`. Its vocabulary is open, because it reads names as word vectors.

Start with `model.py`, whose `OpenModel.forward` calls the other files' parts in turn.

| file | job |
|---|---|
| `layout.py` | Numbers that say how the boxes of an image lie |
| `names.py` | The embedding of a class's word vector |
| `attention.py` | The attention that `context.py` and `relatedness.py` share |
| `context.py` | Which class does an object have, to judge by its neighbours? |
| `pairs.py` | The features of a pair, from its names, its layout and the photo |
| `relatedness.py` | Is a pair related at all? |
| `predicates.py` | If a pair is related, which predicate holds? |
| `confusions.py` | Which predicates the model takes for one another |
| `sizes.py` | The training settings that follow the size of the dataset |

A pair is ordered: its first end is the subject, and its second end is the object. All files use these sizes:

- `N`: the objects of all images in the batch.
- `A`: all pairs of two objects in one image.
- `E`: the pairs to classify. They are a sample of the `A` in training, and all or a chunk of them in prediction.
- `node_width` and `pair_width`: the numbers of features that the model holds for an object and for a pair.
"""
