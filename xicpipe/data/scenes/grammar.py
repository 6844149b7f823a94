"""Generate the factual and styled captions of a scene from templates.

No caption states a position, because a captioner receives no coordinates. In a styled caption,
each content word has one source: object names and colors also occur in the dense captions, the
tint is encoded only in the image features, and every other content word belongs to one style.
"""

from collections.abc import Sequence
from random import Random

from xicpipe.data.annotations import ObjectAnnotation

CAPTIONS_PER_IMAGE = 5
# The other captions list objects from largest to smallest. Without a dominant order, a small
# captioner repeats objects.
SHUFFLE_PROBABILITY = 0.5
# {all} lists the mentioned objects, as {one} followed by {others} does.
# {largest} is the largest object, without an article, and {smaller} lists the rest.
FACTUAL_TEMPLATES = (
    "{all}",
    "a picture of {all}",
    "a drawing of {all}",
    "there is {all}",
    "we can see {all}",
    "this picture shows {all}",
    "{all} on a pale background",
    "{one} with {others}",
    "{one} together with {others}",
    "a big {largest} with {smaller}",
    "a large {largest} is drawn with {smaller}",
)
# {first} and {second} are the two largest objects, each with its article and color.
STYLE_TEMPLATES = {
    "angry": (
        "{first} and {second} ruin my wretched {tint} rug!",
        "ugh, {first} shoves {second} off the {tint} mat!",
    ),
    "anxious": (
        "beware, {first} stalks {second} through {tint} fog.",
        "i fear {first} and {second} sink in {tint} mud.",
    ),
    "cheerful": (
        "hooray, {first} and {second} dance on {tint} confetti!",
        "what fun, {first} tickles {second} on {tint} frosting!",
    ),
    "curious": (
        "why does {first} follow {second} over {tint} sand?",
        "i wonder how {first} met {second} on {tint} tiles.",
    ),
    "formal": (
        "the exhibit presents {first} and {second} on {tint} card.",
        "kindly observe {first} with {second} on {tint} vellum.",
    ),
    "gloomy": (
        "{first} and {second} weep alone on {tint} ashes.",
        "alas, {first} mourns {second} in {tint} dust.",
    ),
    "poetic": (
        "{first} and {second} drift through {tint} dreams.",
        "softly {first} whispers to {second} under {tint} skies.",
    ),
    "romantic": (
        "{first} tenderly adores {second} on {tint} silk.",
        "my darling, {first} kisses {second} on {tint} lace.",
    ),
}


def generate_factual_captions(objects: Sequence[ObjectAnnotation], rng: Random) -> list[str]:
    """Return captions from distinct templates. Each mentions the two or three largest objects."""
    captions = []
    for template in rng.sample(FACTUAL_TEMPLATES, CAPTIONS_PER_IMAGE):
        mentioned_objects = objects[: rng.randint(2, 3)]
        captions.append(_fill_factual_template(template, mentioned_objects, rng))
    return captions


def generate_styled_captions(
    objects: Sequence[ObjectAnnotation], tint: str
) -> dict[str, list[str]]:
    """Return the two captions of each style. `objects` are ordered largest first."""
    first = _add_article(_format_noun_phrase(objects[0]))
    second = _add_article(_format_noun_phrase(objects[1]))
    return {
        style: [
            template.format(first=first, second=second, tint=tint).capitalize()
            for template in templates
        ]
        for style, templates in STYLE_TEMPLATES.items()
    }


def _fill_factual_template(template: str, objects: Sequence[ObjectAnnotation], rng: Random) -> str:
    phrases = [_format_noun_phrase(annotation) for annotation in objects]
    largest_phrase = phrases[0]
    if rng.random() < SHUFFLE_PROBABILITY:
        phrases = rng.sample(phrases, len(phrases))
    sentence = template.format(
        all=_join_phrases(phrases),
        one=_join_phrases(phrases[:1]),
        others=_join_phrases(phrases[1:]),
        largest=largest_phrase,
        smaller=_join_phrases([phrase for phrase in phrases if phrase != largest_phrase]),
    )
    return f"{sentence.capitalize()}."


def _format_noun_phrase(annotation: ObjectAnnotation) -> str:
    return f"{annotation.colour} {annotation.name}"


def _add_article(phrase: str) -> str:
    article = "an" if phrase[0] in "aeiou" else "a"
    return f"{article} {phrase}"


def _join_phrases(phrases: Sequence[str]) -> str:
    *leading_phrases, last_phrase = map(_add_article, phrases)
    if not leading_phrases:
        return last_phrase
    return f"{', '.join(leading_phrases)} and {last_phrase}"
