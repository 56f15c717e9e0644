"""Ready-made learning processes."""

# ruff: noqa: E501  (a re-export spells its name twice)

from tfbackend import namespaces
from tfbackend.learning.algorithms.fed_avg import (
    build_unweighted_fed_avg as build_unweighted_fed_avg,
    build_weighted_fed_avg as build_weighted_fed_avg,
)
from tfbackend.learning.algorithms.fed_avg_schedule import (
    build_weighted_fed_avg_with_optimizer_schedule as build_weighted_fed_avg_with_optimizer_schedule,
)
from tfbackend.learning.algorithms.fed_eval import build_fed_eval as build_fed_eval
from tfbackend.learning.algorithms.fed_prox import (
    build_unweighted_fed_prox as build_unweighted_fed_prox,
    build_weighted_fed_prox as build_weighted_fed_prox,
)
from tfbackend.learning.algorithms.fed_recon import (
    build_fed_recon as build_fed_recon,
    build_fed_recon_eval as build_fed_recon_eval,
)
from tfbackend.learning.algorithms.fed_sgd import build_fed_sgd as build_fed_sgd
from tfbackend.learning.algorithms.kmeans import build_fed_kmeans as build_fed_kmeans
from tfbackend.learning.algorithms.mime import (
    build_mime_lite_with_optimizer_schedule as build_mime_lite_with_optimizer_schedule,
    build_unweighted_mime_lite as build_unweighted_mime_lite,
    build_weighted_mime_lite as build_weighted_mime_lite,
)
from tfbackend.learning.algorithms.personal_head import (
    build_personal_head as build_personal_head,
    build_personal_head_eval as build_personal_head_eval,
)
from tfbackend.learning.algorithms.personalization_eval import (
    build_personalization_eval_computation as build_personalization_eval_computation,
)
from tfbackend.learning.algorithms.scaffold import build_scaffold as build_scaffold

namespaces.publish(__name__)
