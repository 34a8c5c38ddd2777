"""Write markov_switching.json from statsmodels, which this script alone needs.

`gnp` is the quarterly growth of US real GNP from 1951Q2 to 1984Q4, as in Hamilton (1989).
`federal_funds` is the quarterly US federal funds rate from 1954Q3 to 2010Q4. Both are public-domain
statistics of the US government, as statsmodels ships them. The parameters are the estimates that
its tests hold, from EViews and from Stata. The rest is what statsmodels computes at them.
"""

import json
from pathlib import Path

import numpy as np
import statsmodels
from statsmodels.tsa.api import MarkovAutoregression, MarkovRegression
from statsmodels.tsa.regime_switching.tests.test_markov_autoregression import rgnp
from statsmodels.tsa.regime_switching.tests.test_markov_regression import fedfunds


def reference(model, values, staying, entering, sd, vector, **parameters):
    result = model.smooth(np.r_[staying, entering, vector])
    return {
        "values": values,
        "parameters": {
            "transition": [[staying, 1 - staying], [entering, 1 - entering]],
            "sd": sd,
            **parameters,
        },
        "log_likelihood": result.llf,
        "smoothed": result.smoothed_marginal_probabilities[:, 0].round(9).tolist(),
    }


if __name__ == "__main__":
    mean, sd = [-0.358811, 1.163516], np.exp(-0.262658)
    ar = [0.013486, -0.057521, -0.246983, -0.212923]
    model = MarkovAutoregression(rgnp, k_regimes=2, order=4, switching_ar=False)
    vector = [*mean, sd**2, *ar]
    gnp = reference(model, rgnp, 0.754673, 0.095915, sd, vector, mean=mean, ar=ar)

    mean, ar, sd = [0.724457, -0.0988764], [0.7631424, 1.061174], 0.6915759
    model = MarkovRegression(fedfunds[1:], k_regimes=2, exog=fedfunds[:-1])
    vector = [*mean, *ar, sd**2]
    funds = reference(
        model, fedfunds, 0.6378175, 0.1306295, sd, vector, mean=mean, switching_ar=[ar]
    )

    found = {"statsmodels": statsmodels.__version__, "gnp": gnp, "federal_funds": funds}
    Path(__file__).with_name("markov_switching.json").write_text(json.dumps(found) + "\n")
