# Published values as printed, by table name. A row contains its `keys`, then one value per column.
# `constants` are key values that all rows have. `paper` is a key of `CITATIONS` in papers.py.
# `data` is null where the paper does not say which of its test sets a table uses.

influence:
  paper: latent
  source: Tables 2–5
  data: flickr30k
  remark: Its σ are in the units of its captioner, and its MSICE is not our MS-F1.
  constants: {scale: absolute, reference: human}
  keys: [component, sigma]
  columns: {metric: [BLEU-4, CIDEr, SPICE, ROUGE-L, METEOR]}
  rows:
    - [VF, 0.1875, 0.2329, 0.4763, 0.1467, 0.4576, 0.2046]
    - [VF, 0.375, 0.204, 0.419, 0.1353, 0.4405, 0.1935]
    - [VF, 0.75, 0.1596, 0.307, 0.1118, 0.4096, 0.1763]
    - [VF, 1.5, 0.1154, 0.159, 0.0858, 0.3728, 0.1591]
    - [WE, 0.1875, 0.2535, 0.5245, 0.1527, 0.4709, 0.2097]
    - [WE, 0.375, 0.2520, 0.5190, 0.1520, 0.4694, 0.2089]
    - [WE, 0.75, 0.2446, 0.5001, 0.1484, 0.4638, 0.2054]
    - [WE, 1.5, 0.1767, 0.3622, 0.1193, 0.4154, 0.1734]
    - [CT, 0.1875, 0.2456, 0.5117, 0.1509, 0.4660, 0.2076]
    - [CT, 0.375, 0.2236, 0.4705, 0.1435, 0.4505, 0.2010]
    - [CT, 0.75, 0.1485, 0.3244, 0.1192, 0.3972, 0.1767]
    - [CT, 1.5, 0.0247, 0.0583, 0.0352, 0.2347, 0.0951]
    - [HT, 0.0469, 0.2553, 0.5272, 0.1534, 0.4706, 0.21]
    - [HT, 0.0938, 0.2524, 0.5246, 0.1530, 0.4704, 0.2100]
    - [HT, 0.1875, 0.2496, 0.5165, 0.1521, 0.4683, 0.2090]
    - [HT, 0.375, 0.2358, 0.4834, 0.1476, 0.4592, 0.2036]

latent_bounds:
  paper: latent
  source: Table 1
  data: coco2017
  remark: Its captioner has other weights and raw features. On Flickr30k its CT reaches 14.6.
  keys: [component]
  columns: {metric: [min, max]}
  rows:
    - [VF, 0, 16.5]
    - [WE, -5, 5]
    - [CT, -1, 9.5]
    - [HT, -1, 1]

correlation:
  paper: latent
  source: Table 6
  data: coco2017
  remark: It has 36 regions, and the authors' code ranks LIME's regions with the opposite sign.
  keys: [method]
  columns: {metric: [distance, score]}
  rows:
    - [lrp, 10.2633, 0.3754]
    - [lime_1_2, 13.9510, 0.3492]
    - [lime_5, 13.7025, 0.3418]

feature_ablation:
  paper: latent
  source: Table 7
  data: null
  remark: It has 36 regions, and the authors' code ranks LIME's regions with the opposite sign.
  constants: {metric: missing}
  keys: [k, method]
  columns: {magnitude: [normal, min, max]}
  rows:
    - [1, random, 0.1159, 0.2823, 0.2735]
    - [1, lrp, 0.1211, 0.2840, 0.2756]
    - [1, lime_1_2, 0.1057, 0.2797, 0.2619]
    - [1, lime_5, 0.1089, 0.2807, 0.2648]
    - [3, random, 0.1403, 0.5116, 0.6094]
    - [3, lrp, 0.1445, 0.5170, 0.6125]
    - [3, lime_1_2, 0.1160, 0.5189, 0.6015]
    - [3, lime_5, 0.1224, 0.5154, 0.5997]
    - [6, random, 0.1779, 0.6881, 0.8452]
    - [6, lrp, 0.1948, 0.6892, 0.8456]
    - [6, lime_1_2, 0.1616, 0.6944, 0.8364]
    - [6, lime_5, 0.1559, 0.6847, 0.8340]
    - [9, random, 0.2338, 0.7700, 0.9019]
    - [9, lrp, 0.2418, 0.7744, 0.9012]
    - [9, lime_1_2, 0.2029, 0.7725, 0.8945]
    - [9, lime_5, 0.1985, 0.7703, 0.8910]

object_ablation:
  paper: latent
  source: Table 8
  data: null
  remark: >-
    The authors' code ranks LIME's regions with the opposite sign. Their random baseline draws
    labels, where ours ranks regions, so it is left out.
  constants: {magnitude: min}
  keys: [k, method]
  columns: {metric: [logprob_drop, drop_frequency, missing]}
  rows:
    - [1, lrp, 2.1259, 0.9311, 0.5931]
    - [1, lime_1_2, 2.1548, 0.9242, 0.5922]
    - [1, lime_5, 2.1322, 0.9224, 0.5960]
    - [1, lime_5_obj, 1.3781, 0.9011, 0.4568]
    - [1, lime_8_obj, 1.1813, 0.8908, 0.4191]
    - [3, lrp, 3.4346, 0.9595, 0.8033]
    - [3, lime_1_2, 3.4776, 0.9600, 0.8068]
    - [3, lime_5, 3.4396, 0.9589, 0.8091]
    - [3, lime_5_obj, 2.4333, 0.9417, 0.6598]
    - [3, lime_8_obj, 2.1437, 0.9374, 0.6284]
    - [5, lrp, 3.8915, 0.9623, 0.8617]
    - [5, lime_1_2, 3.9280, 0.9640, 0.8677]
    - [5, lime_5, 3.9019, 0.9633, 0.8654]
    - [5, lime_5_obj, 2.8814, 0.9486, 0.7414]
    - [5, lime_8_obj, 2.5787, 0.9458, 0.7097]

style_quality:
  paper: stylish
  source: Tables 2 and 3
  data: personality
  remark: Its dense captions are DenseCap's, and its 2MT starts from VinVL. Its scores are divided by 100.
  divisor: 100
  keys: [model]
  columns: {metric: [BLEU-1, BLEU-4, ROUGE-L, CIDEr, SPICE]}
  rows:
    - [2mt, 41.6, 6.3, 26.8, 15.2, 4.8]
    - [3m, 43.0, 8.0, 27.6, 18.6, 4.8]
    - [3m_no_style, 34.0, 3.5, 22.3, 11.1, 3.6]
    - [3m_no_dense, 42.4, 7.5, 26.7, 17.9, 4.4]
    - [3m_no_image, 43.2, 8.1, 27.6, 18.0, 4.6]
