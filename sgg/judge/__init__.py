"""The judge, which says how probable it is that a claim is true of a photo.

A claim is a subject, a predicate and an object, where both ends are named boxes. The relation model's score says
whether an annotator would write it down. The judge has learned from claims that were judged true or false.

| file        | job                                                                    |
|-------------|------------------------------------------------------------------------|
| claims.py   | Reads "ridden by" and "not wearing" as plain claims                    |
| lexicon.py  | The predicates that a judge has learned                                |
| evidence.py | What the networks read about objects and claims                        |
| scene.py    | Gathers that evidence from the encoder and the relation model          |
| networks.py | `ClaimNetwork` judges relations, and `NameNetwork` the names of boxes  |
| judge.py    | `Judge`, which holds these and gives graphs their probabilities        |

The shapes count N objects, K claims, and R rivals. A rival is another object of a claim's scene.
"""
