"""A caption of a running dog in each of several scripts."""

ARABIC = "كَلْبٌ يَرْكُضُ في الحديقة"
CHINESE = "一只狗在草地上跑"
HINDI = "एक कुत्ता घास में दौड़ रहा है"
THAI = "สุนัข กำลัง วิ่ง ใน น้ำ"
