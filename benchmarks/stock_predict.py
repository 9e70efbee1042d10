"""`mlpkit predict` as a scikit-learn and pandas program, for `benchmarks.predict`. It takes MODEL INPUT OUTPUT."""

import sys

import joblib
import pandas as pd

if __name__ == "__main__":
    model = joblib.load(sys.argv[1])
    chances = model.predict_proba(pd.read_csv(sys.argv[2], engine="pyarrow"))
    answers = pd.DataFrame(chances, columns=model.classes_).add_prefix("probability_")
    answers.insert(0, "prediction", model.classes_[chances.argmax(1)])
    answers.to_csv(sys.argv[3], index=False)
